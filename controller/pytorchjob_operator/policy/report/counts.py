"""Counts the ranks for `status.replicaStatuses` and `status.ready`."""

from collections import Counter

from pytorchjob_operator.api.conditions import State
from pytorchjob_operator.api.job import Shape
from pytorchjob_operator.api.names import Json, Role, role_selector
from pytorchjob_operator.policy.observe.success_policy import deciding_ranks
from pytorchjob_operator.policy.observe.view import View
from pytorchjob_operator.policy.queue.observe import QueuedBy


def _shape(view: View) -> Shape:
    return view.attempt.shape if view.is_open else view.job.as_opened.shape


def ready(view: View) -> str:
    return f"{0 if view.status.conditions.verdict else len(view.training)}/{_shape(view).size}"


def replica_statuses(view: View) -> Json:
    job, shape, verdict = view.job, _shape(view), view.status.conditions.verdict
    counts: dict[Role, Counter[str]] = {role: Counter() for role in Role}
    # Kueue's integration frees the quota as soon as it has suspended a job in which nothing is active. So
    # there a
    # pod counts from before it is made until it is gone.
    is_read_by_kueue = view.queue.by is QueuedBy.KUEUES_INTEGRATION
    if not verdict and (view.is_suspended_or_queued or (is_read_by_kueue and not view.is_open)):
        for pod in view.observed.pods:
            counts[pod.role]["active"] += 1
    elif not verdict and is_read_by_kueue:
        finished = view.attempt.finished - deciding_ranks(view)
        for rank in range(shape.size):
            has_succeeded = rank in finished and _column(view, rank, None) == "succeeded"
            counts[shape.slot(rank)[0]]["succeeded" if has_succeeded else "active"] += 1
    else:
        deciders = deciding_ranks(view)
        for rank in range(shape.size) if verdict else view.attempt.finished.union(view.current_pods):
            if column := "active" if rank in deciders and not verdict else _column(view, rank, verdict):
                counts[shape.slot(rank)[0]][column] += 1
    return {
        str(role): {**counts[role], "selector": role_selector(job.name, role)}
        for role in Role
        if role in job.replicas or counts[role]
    }


def _column(view: View, rank: int, verdict: State | None) -> str | None:
    """Workflows read `succeeded` and `failed` as the verdict, so neither runs ahead of it."""
    pod, finished = view.current_pods.get(rank), rank in view.attempt.finished
    if verdict is State.FAILED:
        return "succeeded" if finished else "failed"
    if verdict is State.SUCCEEDED:
        return "succeeded" if finished or pod else None
    if finished:
        return "active" if pod and pod.sidecars_running else "succeeded"
    return (
        "active"
        if pod and pod.phase == "Running" and pod.deleted_at is None and not pod.is_unreleased
        else None
    )
