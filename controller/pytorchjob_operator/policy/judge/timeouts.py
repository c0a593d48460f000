"""Attempts that fail without losing a pod: they do not start, or they stop logging."""

from dataclasses import replace

from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.policy.judge.findings import Healthy, Judgement, StallUnknown
from pytorchjob_operator.policy.judge.recovery import end_attempt
from pytorchjob_operator.policy.observe.causes import CauseKind
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.rank_state import Lost, Starting
from pytorchjob_operator.policy.probes import MOST_LOGS_READ, LastLinesRequest, LogReading

UNREADABLE_LOG_RETRY_SECONDS = 30


def judge_timeouts(group: Group) -> Judgement:
    return _stall(group) if group.has_run else _late_start(group)


def _time_out(group: Group, reason: Reason, rank: int | None) -> Judgement:
    """`rank` is the one to name, if any. Rank 0's restartPolicy decides."""
    pod = None if rank is None else group.current_pods[rank]
    role = group.attempt.shape.slot(0)[0]
    loss = Lost(rank or 0, role, CauseKind.OWN_ERROR, reason, pod, pod.node if pod else "")
    return Judgement(end_attempt(group, loss))


def _late_start(group: Group) -> Judgement:
    limit, opened_at = group.job.options.start_deadline_seconds, group.attempt.opened_at
    if limit is None or opened_at is None:
        return Judgement(Healthy())
    if group.now < opened_at + limit:
        return Judgement(Healthy(), opened_at + limit)
    blocked = (
        rank for rank, state in enumerate(group.ranks) if isinstance(state, Starting) and state.blocker
    )
    return _time_out(group, Reason.START_DEADLINE_EXCEEDED, next(blocked, None))


def _stall(group: Group) -> Judgement:
    attempt, limit = group.attempt, group.job.options.stall_timeout_seconds
    if limit is None or not group.training or group.ranks_up < group.ranks_needed:
        return Judgement(Healthy())
    if attempt.stall_unknown == StallUnknown.BUFFERED_PROGRESS_BAR:
        return Judgement(Healthy())
    answered, reading = _last_reading(group)
    lines = reading.last_lines if reading else {}
    started = (group.current_pods[rank].training.running_since or 0 for rank in group.training)
    due_at = max(attempt.running_at or group.now, *started, *lines.values()) + limit
    unknown = _why_unknown(reading) if reading else None
    if reading and unknown:
        retry = UNREADABLE_LOG_RETRY_SECONDS if unknown is StallUnknown.UNREADABLE else limit
        due_at = max(due_at, reading.taken_at + retry)
    healthy = Judgement(Healthy(unknown, reading.error if reading else ""), requests=answered)
    if group.now < due_at:
        return replace(healthy, look_again_at=due_at)
    ranks = _sample(sorted(group.training))
    if reading is None or reading.taken_at < due_at:
        pods = [group.current_pods[rank] for rank in ranks]
        containers = tuple((pod.name, pod.training.name) for pod in pods)
        request = LastLinesRequest(attempt.number, due_at, containers, reading)
        return replace(healthy, requests=(*answered, request))
    return _time_out(group, Reason.STALLED, min(ranks, key=lambda rank: lines.get(group.pod_name(rank), 0)))


def _last_reading(group: Group) -> tuple[tuple[LastLinesRequest, ...], LogReading | None]:
    """This attempt's, with the request that keeps it."""
    observed, number = group.observed, group.attempt.number
    asked = (r for r in observed.answers if isinstance(r, LastLinesRequest) and r.attempt == number)
    if request := max(asked, key=lambda request: request.due_at, default=None):
        return (request,), observed.answer_to(request)
    given = observed.log_reading
    return (), given if given and given.attempt == number else None


def _why_unknown(reading: LogReading) -> StallUnknown | None:
    """Silence is a stall only in a log that can be read, and to which the job writes whole lines."""
    if not reading.complete:
        return StallUnknown.UNREADABLE
    if reading.shows_progress_bar:
        return StallUnknown.PROGRESS_BAR
    return None if reading.last_lines else StallUnknown.NO_OUTPUT


def _sample(ranks: list[int]) -> list[int]:
    """Evenly spread, and with the first and last ranks, which are the ones that usually log."""
    if len(ranks) <= MOST_LOGS_READ:
        return ranks
    return [ranks[i * (len(ranks) - 1) // (MOST_LOGS_READ - 1)] for i in range(MOST_LOGS_READ)]
