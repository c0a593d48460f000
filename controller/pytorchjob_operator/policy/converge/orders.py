"""Tells agents to stop, to start the next attempt, or that the job is over, by annotating their pods."""

from pytorchjob_operator.agent import protocol
from pytorchjob_operator.agent.protocol import Order
from pytorchjob_operator.api.names import (
    ADDRESS_ANNOTATION,
    ATTEMPT_LABEL,
    ORDER_ANNOTATION,
    RESTARTS_ANNOTATION,
    Json,
)
from pytorchjob_operator.policy.converge.release import rank0_address
from pytorchjob_operator.policy.converge.writes import Writes
from pytorchjob_operator.policy.observe.group import Group
from pytorchjob_operator.policy.plan import Kind, Patch
from pytorchjob_operator.policy.pod import Pod
from pytorchjob_operator.policy.read_pod import STOP_DEADLINE
from pytorchjob_operator.policy.timers import earliest
from pytorchjob_operator.render.wait import must_wait

# For an agent to copy the last run's output to its container's log.
REPLAY_SECONDS = 20


def _give(pod: Pod, order: Order, annotations: Json | None = None, labels: Json | None = None) -> Patch:
    metadata = {"annotations": {ORDER_ANNOTATION: protocol.encode(order), **(annotations or {})}}
    return Patch(Kind.POD, pod.name, pod.uid, {"metadata": metadata | ({"labels": labels} if labels else {})})


def stop_staying_pods(group: Group) -> Writes:
    return Writes(
        patches=tuple(
            _give(
                pod, pod.in_place.order._replace(verb=protocol.STOP, grace_seconds=group.restart_grace(pod))
            )
            for pod in group.staying_pods.values()
            if pod.in_place and pod.training.exit is None and pod.in_place.order.verb != protocol.STOP
        )
    )


def start_kept_pods(group: Group) -> Writes:
    """Where rank 0's pod is new they wait for it, as new pods do."""
    attempt, job, rank0 = group.attempt, group.job, group.current_pods.get(0)
    address = rank0.addresses if rank0 and 0 in attempt.kept else rank0_address(group)
    patches = []
    for rank in sorted(attempt.kept):
        pod = group.current_pods.get(rank)
        if pod is None or pod.in_place is None or pod.in_place.order.attempt == attempt.number:
            continue
        if not address and pod.role in job.replicas and must_wait(job, job.replicas[pod.role], rank):
            continue
        order = Order(
            protocol.START,
            attempt.number,
            rendezvous_id=group.wiring.rendezvous_id or "",
            time=float(int(group.now)),
            ended_runs=pod.in_place.ended_runs,
            backoff_level=pod.in_place.backoff_level + 1,
        )
        notes = {
            ADDRESS_ANNOTATION: address,
            RESTARTS_ANNOTATION: f"{group.status.restarts},{group.status.counted_restarts}",
        }
        patches.append(_give(pod, order, notes, {ATTEMPT_LABEL: str(attempt.number)}))
    return Writes(patches=tuple(patches))


def end_waiting_pods(group: Group, *, may_stop: bool, spares_sidecars: bool = False) -> Writes:
    """A failed rank's pod would wait for ever, under a container that hides the log of the failure.

    So it is stopped: at once if the kubelet is backing off, or else once its agent has copied that log.
    """
    patches, times = [], []
    for pod in group.observed.pods:
        if not pod.waits_for_an_order or pod.in_place is None or pod.told_to_stop:
            continue
        order, is_told = pod.in_place.order, pod.in_place.order.verb == protocol.END
        is_ready = pod.in_place.is_in_long_backoff(group.now) or (
            is_told and group.now >= order.time + REPLAY_SECONDS
        )
        if is_ready and may_stop and not (spares_sidecars and pod.sidecars_running):
            stop = {"spec": {"activeDeadlineSeconds": STOP_DEADLINE}}
            patches.append(Patch(Kind.POD, pod.name, pod.uid, stop))
        elif is_told:
            times.append(order.time + REPLAY_SECONDS)
        else:
            patches.append(_give(pod, order._replace(verb=protocol.END, time=float(int(group.now)))))
    return Writes(patches=tuple(patches), look_again_at=earliest(times, after=group.now))
