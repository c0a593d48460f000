"""The errors by which a GPU says that it is broken, whatever the script has done."""

import re

from pytorchjob_operator.policy.crash_logs.log_tail import LogTail

_FAULT = re.compile(
    r"uncorrectable (ECC|NVLink) error|cudaError(ECC|Nvlink)Uncorrectable|hipErrorECCNotCorrectable"
    r"|fallen off the bus|GPU is lost|GPU requires reset"
    # Any Xid but those that an application causes, such as by a bad address.
    r"|\bXid\b(?! ?(\(PCI[^)]{0,30}\))?:? (13|31|43|45)\b)"
)


def gpu_fault_in(log: LogTail) -> str:
    """The line that tells of one, if any does."""
    return next((line for line in (log.error, *log.lines) if _FAULT.search(line)), "")
