"""Python stacks, as lists of file, line and function, with the innermost frame last."""

from __future__ import annotations

import re
import threading
from typing import Any

from pytorchjob_operator.agent.files import read_end

_SOURCE_LINES: dict[tuple[str, int], bytes] = {}
_MOST_LINES = 2000


def frames_in_dump(dump: str) -> list[Any]:
    """Of what faulthandler has written."""
    return re.findall(r'^  File "(.*)", line (\d+) in (.*)$', dump, re.MULTILINE)[::-1]


def own_frames(frames: list[Any], library: str) -> list[Any]:
    """Those of the user's own code. `library` is the folder of the standard library."""
    # torch.fx gives each graph's code a file name of its own.
    ours, others = "/pytorchjob_operator/agent/hooks/", (library, "<frozen", "<eval_with_key>")
    return [f for f in frames if not ("-packages/" in f[0] or ours in f[0] or f[0].startswith(others))]


def place_of(frames: list[Any], library: str) -> str:
    """The innermost frame of the user's own code, if there is one."""
    if not frames:
        return ""
    file, line, function = (own_frames(frames, library) or frames)[-1][:3]
    return f"{file[-100:]}:{line} in {function[:60]}"


def waits_for_work(frames: list[Any]) -> bool:
    """The wait for an isend, an irecv or an async collective is native code, so only the source shows it."""
    return bool(frames) and b".wait()" in source_line(frames[-1][0], int(frames[-1][1]))


def source_line(file: str, line: int) -> bytes:
    """Empty until a thread has read it, since the job may hang for the very reason that its volume does."""

    def read() -> None:
        _SOURCE_LINES[file, line] = b"".join(read_end(file, 2**20).split(b"\n")[line - 1 : line])[:200]

    if file.endswith(".py") and (file, line) not in _SOURCE_LINES and len(_SOURCE_LINES) < _MOST_LINES:
        _SOURCE_LINES[file, line] = b""
        threading.Thread(target=read, daemon=True).start()
    return _SOURCE_LINES.get((file, line), b"")


def after_fork(frames: list[Any]) -> list[Any]:
    """A forked loader worker's stack begins with what its parent's was."""
    return frames[max((at for at, frame in enumerate(frames) if frame[2] == "_worker_loop"), default=0) :]
