"""Runs the user's command as the container runtime would have, and stops it when told to."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable

from pytorchjob_operator.agent import processes, protocol
from pytorchjob_operator.agent.barrier import POLL_SECONDS

_FORWARDED = {signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
# The agent blocks these, and takes them one at a time.
SIGNALS = {signal.SIGTERM, signal.SIGCHLD, *_FORWARDED}
_SENT_BY_KERNEL = 0x80


class Command:
    """Starts at once. `outputs` maps its descriptors to the agent's."""

    def __init__(self, words: list[str], env: dict[bytes, bytes], outputs: dict[int, int]) -> None:
        self.exit_code: int | None = None
        self.state = protocol.EXITED
        # When it was told to stop, if it was.
        self.stopped_at = float("inf")
        self._kill_at = float("inf")
        self._awaited: list[int] = []
        # The search for the program goes by the agent's own PATH.
        os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())
        self._pid = os.posix_spawnp(
            words[0],
            words,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in outputs.items()],
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            # A group of its own keeps its `kill 0` from the agent, but would cost it the terminal.
            **({"setpgroup": 0} if outputs else {}),  # type: ignore[arg-type]
        )

    def wait(self, ordered_grace: Callable[[], float | None]) -> int:
        """Returns the exit code. `ordered_grace` is polled for whether to stop, and how fast."""
        while self.exit_code is None or self._awaited:
            received = signal.sigtimedwait(SIGNALS, POLL_SECONDS)
            self._reap()
            if self.exit_code is not None and self.state == protocol.EXITED:
                break
            try:
                self._obey(received, ordered_grace)
            except Exception:
                # The command goes on whatever happens here, and still gets the kubelet's signal.
                self._awaited = []
                if received and received.si_signo == signal.SIGTERM and self.exit_code is None:
                    processes.send([self._pid], signal.SIGTERM)
        with contextlib.suppress(Exception):
            processes.send(processes.descendants(), signal.SIGKILL)
        assert self.exit_code is not None
        return self.exit_code

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            for pid, status in iter(lambda: os.waitpid(-1, os.WNOHANG), (0, 0)):
                if pid == self._pid:
                    is_killed = os.WIFSIGNALED(status)
                    self.exit_code = 128 + os.WTERMSIG(status) if is_killed else os.WEXITSTATUS(status)

    def _obey(
        self, received: signal.struct_siginfo | None, ordered_grace: Callable[[], float | None]
    ) -> None:
        if received and received.si_signo == signal.SIGTERM and _is_from_outside(received.si_pid):
            self._stop(protocol.TERMINATED)
        elif received and received.si_signo != signal.SIGCHLD and received.si_code != _SENT_BY_KERNEL:
            self._forward(received.si_signo)
        grace = ordered_grace() if self._kill_at == float("inf") else None
        if grace is not None:
            self._kill_at = time.monotonic() + grace
            self._stop(protocol.STOPPED)
        if time.monotonic() >= self._kill_at:
            processes.send(processes.descendants(), signal.SIGKILL)
        self._awaited = [pid for pid in self._awaited if processes.read_process(pid)]

    def _stop(self, state: str) -> None:
        """Only once: a second SIGTERM could cut a save short."""
        if self.state == protocol.EXITED:
            self.state, self.stopped_at = state, time.time()
            self._awaited = processes.terminate()

    def _forward(self, number: int) -> None:
        """As process 1, the command would have got only the signals that it handles."""
        process = processes.read_process(self._pid) if self.exit_code is None else None
        if process and (os.getpid() != 1 or process.catches(number)):
            processes.send([self._pid], number)


def _is_from_outside(sender: int) -> bool:
    """A sender in an outer PID namespace has the number 0."""
    return sender == 0 or (os.getpid() != 1 and sender not in processes.descendants())
