"""One life of the training container: the barrier, the command, and the record of how that ended."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time

from pytorchjob_operator.agent import environment, errors, processes, protocol
from pytorchjob_operator.agent.barrier import wait_for_order
from pytorchjob_operator.agent.command import SIGNALS, Command
from pytorchjob_operator.agent.files import Files, read_end
from pytorchjob_operator.agent.live import Live
from pytorchjob_operator.agent.output import Output, forget_output
from pytorchjob_operator.agent.protocol import AgentOptions, Order, Record, join_message
from pytorchjob_operator.agent.rank0 import Rank0

_SIGTERM_EXIT_CODE = 128 + signal.SIGTERM
# What a container runtime gives for a program that it cannot start.
_NOT_FOUND_EXIT_CODE = 128
# A kubelet takes this much of a log, and 4096 bytes of a termination message.
_TEXT_BYTES, _TEXT_LINES, _MESSAGE_BYTES = 2048, 80, 4096


def run_container(root: str, message_path: str, encoded_options: str, words: list[str]) -> None:
    """Ends the process. It raises only before the command has started."""
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    # So that `pkill python` does not find it.
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("job-agent")
    options, files = protocol.decode_options(encoded_options) or AgentOptions(), Files(root, message_path)
    order = wait_for_order(files, options.attempt) if options.in_place else Order(attempt=options.attempt)
    os._exit(order if isinstance(order, int) else _Run(files, options, order, words).run())


class _Run:
    """One attempt's command."""

    def __init__(self, files: Files, options: AgentOptions, order: Order, words: list[str]) -> None:
        self._files, self._options, self._order, self._words = files, options, order, words
        self._env = environment.containers_environment()
        self._rank0: Rank0 | None = None
        self._live: Live | None = None

    def run(self) -> int:
        """Returns the container's exit code."""
        files, options = self._files, self._options
        if script := _script_that_signals_its_shell(self._words):
            why = f"{script} signals its own shell, which outlives that only as process 1"
            return self._report(protocol.UNUSABLE, protocol.UNUSABLE_EXIT_CODE, why=why)
        if options.in_place:
            # From here on, no later container of this pod starts this attempt.
            files.save_run(Record(attempt=self._order.attempt), durably=True)
            files.write_message(join_message(Record(attempt=self._order.attempt), ""))
            forget_output(files.state)
        if state := protocol.STOPPED if self._order.verb != protocol.START else self._wait_for_rank0():
            return self._report(state, _SIGTERM_EXIT_CODE)
        environment.set_attempt(self._env, self._order, options.attempt, options.attempt_variables)
        environment.add_probe(self._env, files.state)
        errors.make_folder(files.state)
        processes.adopt_orphans()
        with contextlib.suppress(OSError):
            self._live = Live(files, options, self._order.attempt, self._env) if options.port else None
        output = None if os.isatty(1) else Output(files.state if options.in_place else None)
        try:
            command = Command(self._words, self._env, output.command_ends if output else {})
        except OSError as error:
            why = f'exec: "{self._words[0][:200]}": {error.strerror}'
            return self._report(protocol.NOT_FOUND, _NOT_FOUND_EXIT_CODE, why=why)
        with contextlib.suppress(RuntimeError):
            if self._live:
                self._live.start(output.age if output else lambda: -1.0)
        code = command.wait(self._each_poll)
        # Exit 0 after a SIGTERM means only that it has saved.
        code = code or (0 if command.state == protocol.EXITED else _SIGTERM_EXIT_CODE)
        with contextlib.suppress(Exception):
            self._report_end(command, code, output)
        return code

    def _wait_for_rank0(self) -> str | None:
        """The run's state, if it is stopped meanwhile."""
        names, address = self._options.rank0_names.split(), self._files.rank0_address()
        if not (names and address and self._order.attempt):
            return None
        self._rank0 = rank0 = Rank0(names, address)
        while not (
            rank0.add_to_hosts() or rank0.resolves() or rank0.put_in_variables(self._words, self._env)
        ):
            if signal.sigtimedwait([signal.SIGTERM], 1):
                return protocol.TERMINATED
            if self._each_poll() is not None:
                return protocol.STOPPED
        return None

    def _each_poll(self) -> float | None:
        """The grace period, if the command is to stop."""
        if self._rank0:
            self._rank0.add_to_hosts()
        order, ours = self._files.order() if self._options.in_place else None, self._order.attempt
        if order and (order.attempt > ours or (order.attempt == ours and order.verb != protocol.START)):
            return order.grace_seconds
        return None

    def _report_end(self, command: Command, code: int, output: Output | None) -> None:
        ended_at = min(time.time(), command.stopped_at)
        if output:
            output.finish()
        files, tail = self._files, output.tail.decode(errors="replace") if output else ""
        record, own = self._record(command.state, code), files.commands_message()
        with contextlib.suppress(Exception):
            rank = self._env.get(b"RANK", b"")
            # The agent's own kill, when the grace period is over, is no rank's error.
            natural_code = code if command.state == protocol.EXITED else 1
            found = errors.find_errors(
                files.state, int(rank) if rank.isdigit() else -1, natural_code, tail, ended_at
            )
            record = record._replace(errors=found.final, retries=found.retries, retried_errors=found.retried)
        with contextlib.suppress(Exception):
            record = self._live.added_to(record) if self._live else record
        if not self._options.with_text:
            record, tail = _without_text(record), ""
        if (
            record.errors
            or record.retried_errors
            or record.state != protocol.EXITED
            or (code and self._options.in_place)
            or (record.step and not own)
        ):
            self._write(record, own or (tail if code else ""))
        elif self._options.in_place:
            files.write_message(own)

    def _record(self, state: str, code: int) -> Record:
        return Record(state, self._order.attempt, code, round(time.time(), 3))

    def _report(self, state: str, code: int, why: str = "") -> int:
        self._write(self._record(state, code)._replace(why=why), "")
        return code

    def _write(self, record: Record, text: str) -> None:
        while record.errors and _size(join_message(record, "")) > _MESSAGE_BYTES - _TEXT_BYTES:
            record = record._replace(errors=record.errors[:-1], retried_errors=())
        end = "\n".join(text.split("\n")[-_TEXT_LINES - 1 :]).encode(errors="replace")[-_TEXT_BYTES:]
        text = end.decode(errors="ignore")
        self._files.write_message(join_message(record, text))
        if self._options.in_place:
            self._files.save_run(record, text)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _without_text(record: Record) -> Record:
    errors = tuple(error._replace(exception="", place="", raised_in="") for error in record.errors)
    return record._replace(errors=tuple(error for error in errors if error.signal), retried_errors=())


def _script_that_signals_its_shell(words: list[str]) -> str | None:
    """The operator has looked at the command itself, but cannot see the files that it names."""
    names = re.findall(r"[\w./-]{1,200}\.sh\b", " ".join(words)[:10_000]) if os.getpid() == 1 else []
    for name in filter(os.path.isfile, names[:10]):
        if protocol.SIGNALS_OWN_SHELL.search(read_end(name, 256 * 1024).decode(errors="replace")):
            return str(name)
    return None
