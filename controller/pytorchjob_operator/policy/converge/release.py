"""Lets waiting ranks start once rank 0's training container has, by annotating their pods."""

from pytorchjob_operator.api.names import ADDRESS_ANNOTATION, RANK0_FINISHED, RANK0_NOT_READY
from pytorchjob_operator.policy.converge.writes import Writes
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.plan import Kind, Patch
from pytorchjob_operator.policy.pod import Pod
from pytorchjob_operator.policy.timers import earliest

# Half the time after which a wait container that has heard nothing takes the operator to be down.
HOLD_AFTER_SECONDS = 60


def rank0_address(group: Group, *, for_rank0: bool = False) -> str:
    """Empty while the others must wait. Under hostNetwork rank 0 waits too, for its own name."""
    attempt, rank0 = group.attempt, group.current_pods.get(0)
    if 0 in group.finished:
        return RANK0_FINISHED
    if rank0 is None or not (0 in group.training or (for_rank0 and rank0.is_live)):
        return ""
    # A fixed-size group may form only once the status lists all its pods. Otherwise one that vanished
    # while the operator was down would be taken for one not yet made, and come back alone.
    is_listed = attempt.running_at is not None or len(attempt.seen_ranks) == attempt.shape.size
    return rank0.addresses if is_listed or group.node_range is not None else ""


def address_for_new_pods(group: Group) -> str:
    """It saves them a write later. Rank 0's own init containers may take any time, so they mean a hold."""
    rank0_spec = group.job.replicas[group.attempt.shape.slot(0)[0]].pod_spec
    return rank0_address(group) or (RANK0_NOT_READY if rank0_spec.get("initContainers") else "")


def release_waiting(group: Group) -> Writes:
    address, own_address = rank0_address(group), rank0_address(group, for_rank0=True)
    patches, holds_at = [], []
    for rank, pod in group.current_pods.items():
        if pod.wait is None or not pod.is_live or pod.deleted_at is not None:
            continue
        wanted = address if rank else own_address
        if not wanted and not pod.released_to and pod.wait.running_since is not None:
            holds_at.append(pod.wait.running_since + HOLD_AFTER_SECONDS)
            wanted = RANK0_NOT_READY if holds_at[-1] <= group.now else ""
        if wanted and wanted != pod.released_to:
            patches.append(_annotate(pod, wanted))
    return Writes(patches=tuple(patches), look_again_at=earliest(holds_at, after=group.now))


def _annotate(pod: Pod, address: str) -> Patch:
    return Patch(Kind.POD, pod.name, pod.uid, {"metadata": {"annotations": {ADDRESS_ANNOTATION: address}}})
