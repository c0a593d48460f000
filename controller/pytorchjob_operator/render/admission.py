"""Admission: the one interface to whatever must make room for a job before its pods may exist."""

from dataclasses import dataclass
from typing import Protocol

from pytorchjob_operator.api.job import Job
from pytorchjob_operator.api.names import Json, Role
from pytorchjob_operator.api.reasons import Reason
from pytorchjob_operator.api.settings import Settings
from pytorchjob_operator.render.gang import Gang, gang_named, pod_group


class StoredRequest(Protocol):
    """The job's admission object, as the cluster has it."""

    @property
    def spec(self) -> Json | None: ...

    @property
    def phase(self) -> str: ...

    @property
    def complaint(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Hold:
    """Why no pod may be made."""

    # None while the object is only just being made.
    reason: Reason | None
    # In the scheduler's or the API server's words.
    detail: str = ""
    queue: str = ""
    phase: str = ""


class Admission(Protocol):
    @property
    def scheduler_name(self) -> str: ...

    @property
    def api_version(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def plural(self) -> str: ...

    @property
    def is_removed_at_end(self) -> bool:
        """Whether its object is deleted after the verdict. A suspension always deletes it."""

    def object_for(self, job: Job) -> Json:
        """What asks for room. It has the job's name, and is made before any pod."""

    def hold(self, stored: StoredRequest | None, unreadable: str, *, has_pods: bool) -> Hold | None:
        """None if pods may be made. `unreadable` says why objects of its kind cannot be listed."""

    def add_to_pod(self, pod: Json, job: Job, role: Role) -> None:
        """It may change the pod's labels and annotations, and set top-level fields of its spec."""


@dataclass(frozen=True, slots=True)
class GangAdmission:
    """Volcano and scheduler-plugins, which differ only in their PodGroup."""

    gang: Gang
    scheduler_name: str
    api_version: str
    kind: str = "PodGroup"
    plural: str = "podgroups"
    is_removed_at_end: bool = True

    def object_for(self, job: Job) -> Json:
        return pod_group(job, self.gang)

    def hold(self, stored: StoredRequest | None, unreadable: str, *, has_pods: bool) -> Hold | None:
        if unreadable:
            return Hold(Reason.GANG_SCHEDULER_MISSING, unreadable)
        if has_pods or self.gang.admits(stored.phase if stored else ""):
            return None
        if stored is None:
            return Hold(None)
        queue = (stored.spec or {}).get("queue", "default")
        return Hold(Reason.WAITING_FOR_GANG, stored.complaint, queue, stored.phase)

    def add_to_pod(self, pod: Json, job: Job, role: Role) -> None:
        self.gang.mark(pod["metadata"], job, role)
        pod["spec"]["schedulerName"] = pod["spec"].get("schedulerName") or self.scheduler_name


def admission_for(settings: Settings) -> Admission | None:
    gang = gang_named(settings.gang_scheduler)
    return GangAdmission(gang, gang.scheduler_name, gang.api_version) if gang else None
