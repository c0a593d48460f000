"""Counts the ranks for `status.replicaStatuses` and `status.ready`."""

from collections import Counter

from pytorchjob_operator.api.conditions import State
from pytorchjob_operator.api.job import Shape
from pytorchjob_operator.api.names import Json, Role, role_selector
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.queue import QueuedBy
from pytorchjob_operator.policy.observe.success_policy import deciding_ranks


def _shape(group: Group) -> Shape:
    return group.attempt.shape if group.is_open else group.job.as_opened.shape


def ready(group: Group) -> str:
    return f"{0 if group.status.conditions.verdict else len(group.training)}/{_shape(group).size}"


def replica_statuses(group: Group) -> Json:
    job, shape, verdict = group.job, _shape(group), group.status.conditions.verdict
    counts: dict[Role, Counter[str]] = {role: Counter() for role in Role}
    # Kueue's integration frees the quota as soon as it has suspended a job in which nothing is active. So
    # there a
    # pod counts from before it is made until it is gone.
    is_read_by_kueue = group.queue.by is QueuedBy.KUEUES_INTEGRATION
    if not verdict and (group.is_held or (is_read_by_kueue and not group.is_open)):
        for pod in group.observed.pods:
            counts[pod.role]["active"] += 1
    elif not verdict and is_read_by_kueue:
        finished = group.attempt.finished - deciding_ranks(group)
        for rank in range(shape.size):
            has_succeeded = rank in finished and _column(group, rank, None) == "succeeded"
            counts[shape.slot(rank)[0]]["succeeded" if has_succeeded else "active"] += 1
    else:
        deciders = deciding_ranks(group)
        for rank in range(shape.size) if verdict else group.attempt.finished.union(group.current_pods):
            if column := "active" if rank in deciders and not verdict else _column(group, rank, verdict):
                counts[shape.slot(rank)[0]][column] += 1
    return {
        str(role): {**counts[role], "selector": role_selector(job.name, role)}
        for role in Role
        if role in job.replicas or counts[role]
    }


def _column(group: Group, rank: int, verdict: State | None) -> str | None:
    """Workflows read `succeeded` and `failed` as the verdict, so neither runs ahead of it."""
    pod, finished = group.current_pods.get(rank), rank in group.attempt.finished
    if verdict is State.FAILED:
        return "succeeded" if finished else "failed"
    if verdict is State.SUCCEEDED:
        return "succeeded" if finished or pod else None
    if finished:
        return "active" if pod and pod.sidecars_running else "succeeded"
    return "active" if pod and pod.phase == "Running" and pod.deleted_at is None else None
