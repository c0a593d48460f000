"""Failures of our own wait container. They are not the job's fault, so they must not cost it anything."""

import re

from pytorchjob_operator.policy.containers import Container
from pytorchjob_operator.policy.judge.findings import RemakePods
from pytorchjob_operator.policy.observe.group import Group

# A shell's codes for a program that it cannot run or find.
_MISSING_PROGRAM_CODES = (126, 127)
_CANNOT_CREATE = ("CreateContainerError", "CreateContainerConfigError", "RunContainerError")
# runc's and crun's words for a missing shell, and the kubelet's for an image that would run as root.
_IMAGE_FAULT = re.compile(r"""(exec:?|executable file) ["`]?(/\S*/)?sh\b|runAsNonRoot""")


def failed_waits(group: Group) -> RemakePods | None:
    """An image that cannot run it loses the wait. After any other fault it gets one more try."""
    without_wait, with_wait = [], []
    for rank, pod in group.current_pods.items():
        wait = pod.wait
        if wait is None or not (wait.exit or wait.obstacle) or pod.is_being_removed:
            continue
        if _image_cannot_run(wait):
            without_wait.append(rank)
        elif wait.exit and not pod.restarts_in_place and rank not in group.attempt.rank_backoffs:
            with_wait.append(rank)
    return RemakePods(tuple(without_wait), tuple(with_wait)) if without_wait or with_wait else None


def _image_cannot_run(wait: Container) -> bool:
    if wait.obstacle in _CANNOT_CREATE and _IMAGE_FAULT.search(wait.obstacle_text):
        return True
    end = wait.exit
    return end is not None and (end.code in _MISSING_PROGRAM_CODES or bool(_IMAGE_FAULT.search(end.text)))
