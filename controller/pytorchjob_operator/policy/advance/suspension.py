"""`runPolicy.suspend`, and the wait for a Workload's quota. Resuming is a new attempt, but not a restart."""

from pytorchjob_operator.api.conditions import State
from pytorchjob_operator.policy.advance import attempts
from pytorchjob_operator.policy.advance.changes import Change
from pytorchjob_operator.policy.advance.draft import Draft
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.observe.queue import QueuedBy

RESUMED_REASON = "PyTorchJobResumed"


def suspend(draft: Draft) -> None:
    if draft.is_open:
        attempts.close(draft)
    draft.attempt.not_before = draft.attempt.in_place_until = draft.attempt.wiring = None
    draft.enter(State.SUSPENDED)


def release_workload(draft: Draft, group: Group) -> None:
    """On record first, so that a deletion whose reply is lost cannot leave pods without quota."""
    queue, workload = group.queue, group.queue.workload
    is_unwanted = queue.by is QueuedBy.OUR_WORKLOAD and (group.job.suspend or not queue.fits)
    if is_unwanted and workload and workload.is_admitted:
        draft.attempt.released_workload = workload.uid


def resume(draft: Draft) -> None:
    status = draft.status
    if status.conditions.holds(State.SUSPENDED):
        if draft.is_open:
            # Pods that Kubeflow's operator was still removing when we took over.
            attempts.close(draft)
        status.conditions.leave(State.SUSPENDED, draft.now, RESUMED_REASON)
        draft.changes.append(Change.RESUMED)
        status.start_time = None
    if status.start_time is None:
        status.start_time = float(int(draft.now))
