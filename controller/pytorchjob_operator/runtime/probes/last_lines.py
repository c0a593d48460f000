"""Reads when pods last logged, for `stallTimeoutSeconds`. Only the start of one line is fetched."""

import asyncio
import time

from pytorchjob_operator.api.text import ends_in_progress_bar
from pytorchjob_operator.api.times import parse_time
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.policy.probes import LastLinesRequest, LogReading

# The timestamp, and enough of the line to hold a progress bar's first carriage return.
_START_BYTES = 512
# A dead node's kubelet does not answer.
_TIMEOUT_SECONDS = 5


async def answer(client: Client, namespace: str, request: LastLinesRequest) -> LogReading:
    reading, _ = await read_last_lines(
        client, namespace, [*request.containers], request.attempt, request.earlier
    )
    return reading


def unread(request: LastLinesRequest) -> LogReading:
    return LogReading(request.attempt, time.time(), {}, complete=False, error="see the operator's log")


async def read_last_lines(
    client: Client, namespace: str, targets: list[tuple[str, str]], attempt: int, earlier: LogReading | None
) -> tuple[LogReading, str | None]:
    """The reading, and why a log could not be read, if one could not."""
    taken_at = time.time()
    known = earlier.last_lines if earlier and earlier.attempt == attempt else {}
    last_lines: dict[str, float] = {}
    errors: list[str] = []
    with_bar: list[str] = []

    async def read(pod: str, container: str) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                text = await client.read_log(
                    namespace,
                    pod,
                    container=container,
                    tail_lines=1,
                    timestamps=True,
                    limit_bytes=_START_BYTES,
                )
        except (ApiError, TimeoutError) as error:
            errors.append(str(error) or f"the kubelet of pod {pod} did not answer")
            return
        if logged_at := parse_time(text.partition(" ")[0]):
            last_lines[pod] = min(logged_at, time.time())
            if ends_in_progress_bar(text):
                with_bar.append(pod)
        elif text:
            # A kubelet reports its own errors in place of the log, with status 200.
            errors.append(text)
        elif earlier and pod in known and known[pod] != earlier.taken_at:
            # It had a line last time, so it has been rotated since, which takes writing.
            last_lines[pod] = taken_at

    await asyncio.gather(*(read(*target) for target in targets))
    error = errors[0] if errors else None
    return LogReading(attempt, taken_at, last_lines, not errors, error or "", bool(with_bar)), error
