"""`wait`: the job's result as an exit code. It rides out an API server's restart."""

import asyncio
import sys
from argparse import Namespace
from contextlib import suppress

from pytorchjob_operator.api.conditions import State
from pytorchjob_operator.cli.online.connection import Connection
from pytorchjob_operator.cli.online.job_view import JobView
from pytorchjob_operator.cli.online.tracker import Tracker
from pytorchjob_operator.cli.outcome import CommandError, Exit
from pytorchjob_operator.cli.output import print_object
from pytorchjob_operator.cli.terminal import complain, harmless, note


async def wait(connection: Connection, arguments: Namespace) -> Exit:
    tracker = Tracker(connection, JobView.of(await connection.job(arguments.job)))
    if not tracker.is_over:
        with suppress(TimeoutError):
            async with asyncio.timeout(arguments.timeout), tracker.running(with_pods=False):
                await _narrate(tracker)
    view, verdict = tracker.view, tracker.view.status.conditions.verdict
    if tracker.is_deleted and not verdict:
        raise CommandError(f"{arguments.job} was deleted before it ended.")
    if verdict and view.status.ran_another_spec(view.job):
        raise CommandError(
            f"{arguments.job} {verdict.lower()} with an earlier spec, and the one that it has now never ran."
            " To run it, delete the job and apply it again, or use: kubectl replace --force -f FILE"
        )
    if arguments.output:
        print_object(view.to_json(), arguments.output)
    elif verdict is State.SUCCEEDED:
        print(f"pytorchjob.kubeflow.org/{arguments.job} succeeded")
    if verdict is State.SUCCEEDED:
        if view.status.attempt and view.status.attempt.failed_after_success:
            complain("warning", f"A rank failed after {arguments.job} had succeeded: check the job's output.")
            _print_message(view.status.failures[-1].cause.message)
        return Exit.OK
    waited = f"is still {view.state} after {arguments.timeout or 0:g} s"
    complain("error", f"{arguments.job} {'failed' if verdict else waited}.")
    if explanation := view.explanation:
        _print_message(": ".join(explanation))
    return Exit.JOB_AT_FAULT if verdict else Exit.TIMED_OUT


def _print_message(message: str) -> None:
    print(*map(harmless, message.splitlines()), sep="\n", file=sys.stderr)


async def _narrate(tracker: Tracker) -> None:
    """Says each new state and diagnosis until the end, so that a stuck job is not waited for in silence."""
    said = None
    while not tracker.is_over:
        view, diagnosis = tracker.view, tracker.view.status.diagnosis
        if said != (news := (view.state, diagnosis and diagnosis.reason, view.status.restarts)):
            why = (
                " ({}: {})".format(diagnosis.reason, diagnosis.message.partition("\n")[0])
                if diagnosis
                else ""
            )
            note(f"{view.job.name} is {view.state}{why}")
            said = news
        await tracker.next_change()
