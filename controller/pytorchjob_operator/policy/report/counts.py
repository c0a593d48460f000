"""Counts the ranks for `status.replicaStatuses` and `status.ready`."""

from collections import Counter

from pytorchjob_operator.api.conditions import State
from pytorchjob_operator.api.job import Shape
from pytorchjob_operator.api.names import Json, Role, role_selector
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.success_policy import deciding_ranks


def _shape(group: Group) -> Shape:
    return group.attempt.shape if group.is_open else group.job.as_opened.shape


def ready(group: Group) -> str:
    return f"{0 if group.status.conditions.verdict else len(group.training)}/{_shape(group).size}"


def replica_statuses(group: Group) -> Json:
    job, shape, verdict = group.job, _shape(group), group.status.conditions.verdict
    counts: dict[Role, Counter[str]] = {role: Counter() for role in Role}
    if job.suspend and not verdict:
        # Kueue frees the quota when nothing is active, so a pod counts until it is gone.
        for pod in group.observed.pods:
            counts[pod.role]["active"] += 1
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
