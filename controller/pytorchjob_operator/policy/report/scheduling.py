"""The words for a job that waits for room: from its scheduler or its gang scheduler."""

import re

from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.api.status import Diagnosis
from pytorchjob_operator.api.text import one_line, quote, sentence
from pytorchjob_operator.policy.pod import Note, Pod
from pytorchjob_operator.policy.report.endings import about
from pytorchjob_operator.policy.report.situation import Situation
from pytorchjob_operator.render.admission import admission_for

_TOLERATE = "a toleration to the job, or set gpu.tolerations in the chart."
# A node that is counted under one of these has passed the scheduler's checks for those below it.
_ADVICE = (
    (
        "Insufficient|resource fit failed|Too many pods|cannot allocate all claims",
        "Ask for less, add nodes, or wait for other work to end.",
    ),
    ("free ports", "Under hostNetwork each rank needs a node of its own: add nodes, or use fewer pods."),
    ("affinity", "Check the job's nodeSelector and affinity against the nodes' labels."),
    ("untolerated taint", f"Add {_TOLERATE}"),
)
# No training job is meant to tolerate the taints of Kubernetes' own.
_SITE_TAINT = re.compile(r"(\d+) node\(s\) had untolerated taint(?! \{node(-role)?\.kubernetes\.io/)")


def names_an_obstacle(note: Note) -> bool:
    """A gang scheduler also marks the pods that would fit, and says of them only that the gang does not."""
    return any(re.search(sign, note.message) for sign, _ in _ADVICE)


def unscheduled(pod: Pod, note: Note) -> Diagnosis:
    if note.reason == "SchedulingGated":
        what = f"is held by the scheduling gate {quote(note.message)}. It goes on when its queue admits it."
        return about(pod, Reason.QUEUED, what)
    # What follows says only why preemption would not help.
    said = sentence(
        re.split(r"(?:no new claims to deallocate, )?preemption:", note.message)[0] or note.reason
    )
    if "persistentvolumeclaim" in said.lower():
        what = f"cannot be scheduled: {said} Create the claim, or have it bound."
        return about(pod, Reason.VOLUME_UNAVAILABLE, what)
    if re.search(r"resourceclaim|device ?class", said, re.IGNORECASE):
        what = f"cannot be scheduled: {said} Check the claim, its template and its DeviceClass."
        return about(pod, Reason.DEVICE_UNAVAILABLE, what)
    return about(pod, Reason.UNSCHEDULABLE, f"cannot be scheduled: {said} {_advice(said)}")


def _advice(said: str) -> str:
    tainted = sum(int(found[1]) for found in _SITE_TAINT.finditer(said))
    for sign, advice in _ADVICE[:-1]:
        if found := re.search(rf"(?:(\d+) [^,.:]*?)?(?:{sign})", said):
            is_outnumbered = tainted > int(found[1] or tainted)
            return advice + (
                f" If the tainted nodes are meant for it, add {_TOLERATE}" if is_outnumbered else ""
            )
    return _ADVICE[-1][1] if tainted else "Check what the job asks of a node, and that the nodes are ready."


def held_by_admission(situation: Situation) -> Diagnosis | None:
    hold, admission = situation.writes.hold, admission_for(situation.group.settings)
    if hold is None or hold.reason is None or admission is None:
        return None
    if hold.reason is Reason.GANG_SCHEDULER_MISSING:
        return Diagnosis(
            hold.reason,
            f"The operator is set to use the gang scheduler {admission.scheduler_name}, but cannot read"
            f" {admission.api_version} {admission.kind}s: {sentence(hold.detail)} Install the scheduler and"
            " its CRD, or clear gangScheduler in the chart.",
        )
    why = one_line(hold.detail).rstrip(".") or f"its phase is {hold.phase or 'not yet set'}"
    return Diagnosis(
        hold.reason,
        f"{admission.kind} {situation.group.job.name} has not been admitted to queue {quote(hold.queue)}:"
        f" {why}. No pods are made until it is. Check that the queue has room and that"
        f" {admission.scheduler_name} is running.",
    )
