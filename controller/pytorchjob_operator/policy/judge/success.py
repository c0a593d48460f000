"""Whether a met success policy is a success. Ranks often save and exit 0 when a peer is taken away."""

import math

from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.policy.judge.findings import Judgement, RestartGroup, Succeed, SuccessPending
from pytorchjob_operator.policy.judge.logs import is_unread, logs_to_read, requests_for
from pytorchjob_operator.policy.judge.recovery import can_go_on_without
from pytorchjob_operator.policy.judge.root_cause import failure_seen_first
from pytorchjob_operator.policy.observe.causes import CauseKind
from pytorchjob_operator.policy.observe.disruptions import node_loss
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.nodes import node_lost_at
from pytorchjob_operator.policy.observe.rank_state import Lost
from pytorchjob_operator.policy.timers import earliest

# For the kubelets of the other ranks to report an end, and for any kubelet to say that it forced one.
SUCCESS_SETTLE_SECONDS = 5


def follows_a_loss(group: Group, deciders: frozenset[int]) -> bool:
    """Whether the deciding ranks' exit 0 may be the effect of a loss that is not yet judged."""
    if group.attempt.succeeded_at is not None:
        return False
    finished_at, seen_first = _finished_at(group, deciders), failure_seen_first(group)
    earlier = [loss for loss in group.losses if loss is seen_first or _came_first(loss, finished_at)]
    # A rank that exits 0 under Always has finished, and only waits to run again.
    earlier = [loss for loss in earlier if loss.reason is not Reason.EXITED]
    if group.node_range is not None:
        return bool(earlier) and not can_go_on_without(group, earlier)
    # With restart-scope Pod, the job has said that a rank's crash is its own affair.
    return any(group.rules.restarts_as_group or loss.kind is CauseKind.DISRUPTION for loss in earlier)


def _finished_at(group: Group, deciders: frozenset[int]) -> float:
    ends = (pod.training.exit for rank in deciders if (pod := group.pod_of(rank)))
    return max(
        (end.time for end in ends if end and end.time), default=group.attempt.finish_seen_at or math.inf
    )


def _came_first(loss: Lost, finished_at: float) -> bool:
    """A rank that only lost a peer, or says nothing, may have failed because the deciding rank left."""
    if loss.time is None:
        return True
    if loss.kind is CauseKind.PEER_FAILURE:
        return loss.time < finished_at - SUCCESS_SETTLE_SECONDS
    return loss.time <= finished_at if loss.kind.names_a_cause else loss.time < finished_at


def judge_success(group: Group, deciders: frozenset[int]) -> Judgement:
    attempt = group.attempt
    if attempt.succeeded_at is not None:
        return judge_after_success(group)
    if _finished_without_a_disrupted_rank(group):
        return Judgement(RestartGroup(None))
    read = logs_to_read(group, group.losses)
    settled_at = earliest(_reports_due(group, deciders), after=group.now)
    if settled_at is not None or any(map(is_unread, read)):
        return Judgement(SuccessPending(), settled_at, requests_for(read))
    return Judgement(Succeed(_first_failure(group.losses)), requests=requests_for(read))


def _finished_without_a_disrupted_rank(group: Group) -> bool:
    """With restart-scope Pod: the rank is being replaced alone, and the others have not waited for it."""
    attempt = group.attempt
    if group.node_range is not None:
        return False
    awaited = {group.pod_name(rank) for rank in attempt.replacing - group.training - group.finished}
    return any(
        failure.cause.pod in awaited and not failure.counted and failure.exit_code is None
        for failure in group.status.failures
    )


def _reports_due(group: Group, deciders: frozenset[int]) -> list[float]:
    """The times by which each report that could undo the success will have come."""
    settled_at = (group.attempt.finish_seen_at or group.now) + SUCCESS_SETTLE_SECONDS
    finished_at, due = _finished_at(group, deciders), []
    for rank, pod in group.current_pods.items():
        is_probed = rank in group.finished and pod.training.is_probed
        if rank in group.training or pod.may_be_shutting_down or is_probed:
            due.append(settled_at)
        is_cut_off = rank in group.training and pod.node in group.observed.down_nodes
        if is_cut_off and _came_first(node_loss(rank, pod, group.observed), finished_at):
            due.append(node_lost_at(group.job, group.observed, pod))
    return due


def judge_after_success(group: Group) -> Judgement:
    """The verdict stands, but a rank that fails while it is left to finish is worth knowing of."""
    if group.attempt.failed_after_success:
        return Judgement(Succeed())
    # Clean-up deletes or stops the rest, which is no failure.
    own = [
        loss
        for loss in group.losses
        if loss.kind is not CauseKind.DISRUPTION and loss.pod and not loss.pod.told_to_stop
    ]
    read = logs_to_read(group, own)
    late_failure = None if any(map(is_unread, read)) else _first_failure(tuple(own))
    # One more pass lets go of the logs.
    forget_at = group.now + group.job.options.finish_grace_seconds + 1 if read else None
    return Judgement(Succeed(late_failure), forget_at, requests_for(read))


def _first_failure(losses: tuple[Lost, ...]) -> Lost | None:
    failures = (x for x in losses if x.kind is not CauseKind.PEER_FAILURE and x.reason is not Reason.EXITED)
    return min(failures, key=lambda loss: (loss.kind, loss.order), default=None)
