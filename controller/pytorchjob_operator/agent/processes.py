"""The agent's descendants, from /proc. Under hostPID it sees every process, and may touch only these."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import NamedTuple

from pytorchjob_operator.agent.files import read_text

_PR_SET_CHILD_SUBREAPER = 36
# These do not pass SIGTERM on to the program that they wait for.
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "time"}


class Process(NamedTuple):
    pid: int
    parent: int
    # Bit masks of signals.
    ignored: int
    caught: int
    is_stopped: bool

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)

    @property
    def is_background_job(self) -> bool:
        """A shell makes what it starts with & ignore SIGQUIT."""
        return bool(self.ignored >> (signal.SIGQUIT - 1) & 1)

    @property
    def program(self) -> str:
        name = os.path.basename(_link(f"/proc/{self.pid}/exe"))
        if name in ("", "busybox"):
            return os.path.basename(read_text(f"/proc/{self.pid}/cmdline").partition("\0")[0])
        return name


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def read_process(pid: int) -> Process | None:
    """None once it has ended."""
    lines = (line.partition(":") for line in read_text(f"/proc/{pid}/status").splitlines())
    fields = {name: value.strip() for name, _, value in lines}
    if "PPid" not in fields or fields["State"].startswith("Z"):
        return None
    ignored, caught = (int(fields.get(name, "0"), 16) for name in ("SigIgn", "SigCgt"))
    return Process(pid, int(fields["PPid"]), ignored, caught, fields["State"][:1] in ("T", "t"))


def _children_by_parent() -> dict[int, list[Process]]:
    children: dict[int, list[Process]] = {}
    for name in os.listdir("/proc"):
        process = read_process(int(name)) if name.isdigit() else None
        if process:
            children.setdefault(process.parent, []).append(process)
    return children


def descendants() -> list[int]:
    children, found = _children_by_parent(), [os.getpid()]
    for pid in found:
        found += [child.pid for child in children.pop(pid, ())]
    return found[1:]


def adopt_orphans() -> None:
    """Process 1 does so by itself."""
    if os.getpid() != 1:
        with contextlib.suppress(ImportError, OSError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def terminate() -> list[int]:
    """Sends SIGTERM to each shell and to the first program behind it. Returns the processes to wait for.

    A program signals its own children: a data-loader worker that died first would break its rank's save.
    """
    children, own_input = _children_by_parent(), _link("/proc/self/fd/0")
    signalled, filters = [], []
    queue = list(children.get(os.getpid(), ()))
    for process in queue:
        program, given = process.program, _link(f"/proc/{process.pid}/fd/0")
        if given.startswith("pipe:") and given != own_input and not _may_be_a_rank(process, children):
            # Such as tee. It must outlive the program that writes to it, and ends when that does.
            filters.append(process.pid)
            continue
        signalled.append(process.pid)
        if program in _SHELLS:
            # A shell with a trap deals with its background jobs itself.
            has_trap = _traps_sigterm(process)
            queue += [c for c in children.get(process.pid, ()) if not (has_trap and c.is_background_job)]
    send(signalled, signal.SIGTERM)
    return signalled + filters


def _may_be_a_rank(process: Process, children: dict[int, list[Process]]) -> bool:
    """Python that reads a here-document, or a script that is piped to a shell."""
    return process.program.startswith("python") or (
        process.program in _SHELLS and any(_may_be_a_rank(c, children) for c in children.get(process.pid, ()))
    )


def _traps_sigterm(shell: Process) -> bool:
    """With a trap on EXIT alone, bash catches every fatal signal, such as SIGXCPU."""
    return shell.catches(signal.SIGTERM) and not shell.catches(signal.SIGXCPU)
