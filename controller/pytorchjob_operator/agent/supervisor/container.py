"""One life of the training container: the barrier, the command, and the record of how that ended."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time

from pytorchjob_operator.agent import processes
from pytorchjob_operator.agent.files import Files, make_empty, read_end
from pytorchjob_operator.agent.monitor.activity import Activity
from pytorchjob_operator.agent.monitor.live import Live
from pytorchjob_operator.agent.supervisor import environment, record, runs
from pytorchjob_operator.agent.supervisor.barrier import POLL_SECONDS, wait_for_order
from pytorchjob_operator.agent.supervisor.command import SIGNALS, Command
from pytorchjob_operator.agent.supervisor.interpreters import add_hooks
from pytorchjob_operator.agent.supervisor.output import Output, forget_output, write_note
from pytorchjob_operator.agent.supervisor.rank0 import Rank0, wait_for_start
from pytorchjob_operator.agent.supervisor.secrets import Secrets
from pytorchjob_operator.agent.supervisor.shared_memory import SharedMemory
from pytorchjob_operator.agent.supervisor.supervision import Supervision
from pytorchjob_operator.agent.wire import protocol
from pytorchjob_operator.agent.wire.protocol import AgentOptions, Order, RunRecord, join_message

_SIGTERM_EXIT_CODE = 128 + signal.SIGTERM
# What a container runtime gives for a program that it cannot start.
_NOT_FOUND_EXIT_CODE = 128


def run_container(root: str, message_path: str, encoded_options: str, words: list[str]) -> None:
    """Ends the process. It raises only before the command has started."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    # So that `pkill python` does not find it.
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("job-agent")
    options, files = protocol.decode_options(encoded_options) or AgentOptions(), Files(root, message_path)
    # Any container that the kubelet restarts after a stop must wait, and not run the command again.
    is_stopped = (files.order() or Order()).verb != protocol.START
    order = (
        wait_for_order(files, options.attempt)
        if options.in_place or is_stopped
        else Order(attempt=options.attempt)
    )
    os._exit(order if isinstance(order, int) else _Run(files, options, order, words).run())


class _Run:
    """One attempt's command."""

    def __init__(self, files: Files, options: AgentOptions, order: Order, words: list[str]) -> None:
        self._files, self._options, self._order, self._words = files, options, order, words
        self._env = environment.containers_environment()
        self._secrets = Secrets(options, self._env)
        self._shared_memory = SharedMemory(files, options.shared_memory)
        self._rank0: Rank0 | None = None
        self._live: Live | None = None
        self._output: Output | None = None
        self._last_note = ""

    def run(self) -> int:
        """Returns the container's exit code."""
        files, options = self._files, self._options
        if script := _script_that_signals_its_shell(self._words):
            why = f"{script} signals its own shell, which outlives that only as process 1"
            return self._report(protocol.UNUSABLE, protocol.UNUSABLE_EXIT_CODE, why=why)
        if options.is_restarted:
            # From here on, no later container of a pod that stays starts this attempt.
            files.save_run(RunRecord(attempt=self._order.attempt), durably=True)
            forget_output(files.state)
        if options.in_place:
            files.write_message(join_message(RunRecord(attempt=self._order.attempt), ""))
        if state := protocol.STOPPED if self._order.verb != protocol.START else self._wait_for_rank0():
            return self._report(state, _SIGTERM_EXIT_CODE)
        self._prepare()
        try:
            command = Command(self._words, self._env, self._output.command_ends if self._output else {})
        except OSError as error:
            why = f'exec: "{self._secrets.mask(self._words[0])[:200]}": {error.strerror}'
            return self._report(protocol.NOT_FOUND, _NOT_FOUND_EXIT_CODE, why=why)
        return self._follow(command)

    def _prepare(self) -> None:
        files, options = self._files, self._options
        environment.set_attempt(self._env, self._order, options.attempt, options.attempt_variables)
        make_empty(f"{files.state}/errors")
        make_empty(files.samples)
        processes.adopt_orphans()
        with contextlib.suppress(Exception):
            add_hooks(files, self._words, self._env)
        with contextlib.suppress(OSError):
            self._shared_memory.clear()
        with contextlib.suppress(OSError):
            self._live = Live(files, options, self._order.attempt, self._env) if options.port else None
        self._output = None if os.isatty(1) else Output(files.state if options.is_restarted else None)

    def _follow(self, command: Command) -> int:
        output_age = self._output.age if self._output else lambda: -1.0
        activity = Activity(self._files, output_age)
        with contextlib.suppress(RuntimeError):
            if self._live:
                self._live.start(output_age, activity)
        supervision = Supervision(
            command,
            activity,
            grace_seconds=self._options.grace_seconds,
            poll_order=self._poll_order,
            others_may_save=self._live.others_may_save if self._live else bool,
            hidden_crash_at=lambda: None if self._options.trusts_exit_code else self._crashed_at(),
            note=self._note,
        )
        code, stop = supervision.wait(), supervision.stop
        is_own_end = stop is None or supervision.was_idle
        crashed_at = supervision.crashed_at if stop else self._crashed_at()
        with contextlib.suppress(Exception):
            processes.send(processes.descendants(), signal.SIGKILL)
        code = 0 if supervision.was_idle else code
        is_hidden = not code and crashed_at is not None and not self._options.trusts_exit_code
        # Exit 0 after a SIGTERM means only that it has saved.
        code = 1 if is_hidden else code if is_own_end else code or _SIGTERM_EXIT_CODE
        ended = record.new_record(
            stop.state if stop and not is_own_end else protocol.EXITED, self._order.attempt, code
        )
        ended_at = crashed_at + 1 if crashed_at and is_hidden else stop.began_at if stop else time.time()
        with contextlib.suppress(Exception):
            self._report_end(
                ended._replace(is_crash_hidden=is_hidden), ended_at, has_crashed=crashed_at is not None
            )
        return code

    def _crashed_at(self) -> float | None:
        with contextlib.suppress(Exception):
            return runs.last_crash_at(self._files.state, processes.descendants(), time.time())
        return None

    def _wait_for_rank0(self) -> str | None:
        """The run's state, if it is stopped meanwhile."""
        options, names = self._options, self._options.rank0_names.split()
        is_first = options.waits_for_rank0 and self._order.attempt == options.attempt
        if is_first and (state := wait_for_start(self._files, names, self._pause)):
            return state
        address = self._files.rank0_address()
        if not (names and address and (is_first or self._order.attempt)):
            return None
        self._rank0 = rank0 = Rank0(names, address)
        while not (
            rank0.add_to_hosts() or rank0.resolves() or rank0.put_in_variables(self._words, self._env)
        ):
            if rank0.is_past_any_cache():
                if not is_first:
                    break
                self._note(protocol.RANK0_NAME_LINE, "")
            if state := self._pause(1):
                return state
        return None

    def _pause(self, seconds: float = POLL_SECONDS) -> str | None:
        if signal.sigtimedwait([signal.SIGTERM], seconds):
            return protocol.TERMINATED
        return protocol.STOPPED if (self._poll_order() or Order()).verb != protocol.START else None

    def _poll_order(self) -> Order | None:
        """The one about this attempt. One about a later attempt means that this one is to stop."""
        with contextlib.suppress(OSError):
            if self._rank0:
                self._rank0.add_to_hosts()
            self._shared_memory.note_new_files()
        order = self._files.order()
        if order is None or order.attempt < self._order.attempt:
            return None
        return order if order.attempt == self._order.attempt else order._replace(verb=protocol.STOP)

    def _note(self, note: str, subject: str) -> None:
        line = note + "".join(c if c.isprintable() else "?" for c in self._secrets.mask(subject))[-200:]
        if self._output:
            self._output.note(line)
        elif line != self._last_note:
            write_note(line, is_mid_line=True)
        self._last_note = line

    def _report_end(self, ended: RunRecord, ended_at: float, *, has_crashed: bool) -> None:
        if self._output:
            self._output.finish()
        output = self._output.tail.decode(errors="replace") if self._output else None
        with contextlib.suppress(Exception):
            rank = self._env.get(b"RANK", b"")
            pod_rank = int(rank) if rank.isdigit() else -1
            ended = record.with_errors(
                ended, self._files.state, pod_rank, output or "", ended_at, has_crashed=has_crashed
            )
            ended = record.with_last_words(ended, self._output.line_before) if self._output else ended
        with contextlib.suppress(Exception):
            ended = self._live.added_to(ended) if self._live else ended
        record.write_end(self._files, self._options, self._secrets, ended, output)

    def _report(self, state: str, code: int, why: str = "") -> int:
        ended = record.new_record(state, self._order.attempt, code)
        record.write(self._files, self._options, ended._replace(why=why, is_masked=True))
        return code


def _script_that_signals_its_shell(words: list[str]) -> str | None:
    """The operator has looked at the command itself, but cannot see the files that it names."""
    names = re.findall(r"[\w./-]{1,200}\.sh\b", " ".join(words)[:10_000]) if os.getpid() == 1 else []
    for name in filter(os.path.isfile, names[:10]):
        if protocol.SIGNALS_OWN_SHELL.search(read_end(name, 256 * 1024).decode(errors="replace")):
            return str(name)
    return None
