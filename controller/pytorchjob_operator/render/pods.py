"""The pods of one attempt. What ranks have in common is built once and shared, since there may be 20,000."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from pytorchjob_operator.api import names
from pytorchjob_operator.api.attempt import Wiring
from pytorchjob_operator.api.job import Job, RestartPolicy, training_container
from pytorchjob_operator.api.names import Json, Role
from pytorchjob_operator.api.settings import Settings
from pytorchjob_operator.render.additions import Addition
from pytorchjob_operator.render.admission import Admission, admission_for
from pytorchjob_operator.render.environment import rank_environment
from pytorchjob_operator.render.gpus import add_gpu_settings
from pytorchjob_operator.render.images import rewrite_image
from pytorchjob_operator.render.metadata import child_metadata, rank_labels
from pytorchjob_operator.render.network import add_network, uses_shared_service
from pytorchjob_operator.render.shared_memory import add_shared_memory
from pytorchjob_operator.render.wait import add_wait, has_own_wait, must_wait


@dataclass(slots=True)
class PodFactory:
    job: Job
    settings: Settings
    wiring: Wiring
    attempt_number: int = 0
    avoided_nodes: Sequence[str] = ()
    without_wait: Collection[Role] = ()
    # Known where a pod joins a running group, which saves it the wait for an annotation.
    rank0_address: str = ""
    omitted: Collection[str] = ()
    _specs: dict[tuple[Role, bool], Json] = field(default_factory=dict, init=False)
    _admission: Admission | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._admission = admission_for(self.settings)

    def pod(self, rank: int) -> Json:
        job = self.job
        role, index = job.shape.slot(rank)
        replicas = job.replicas[role]
        can_wait = role not in self.without_wait and Addition.WAIT_CONTAINER not in self.omitted
        waits = can_wait and must_wait(job, replicas, rank)
        if (role, waits) not in self._specs:
            self._specs[role, waits] = self._common_spec(role, waits=waits)
        spec = dict(self._specs[role, waits])
        metadata = self._metadata(role, index, rank)
        if waits and self.rank0_address:
            metadata["annotations"][names.ADDRESS_ANNOTATION] = self.rank0_address
        if uses_shared_service(replicas.pod_spec, self.wiring):
            spec["hostname"] = metadata["name"]
        env = rank_environment(job, self.wiring, self.attempt_number, rank)
        spec["containers"] = [c | {"env": env.merged_with(c.get("env") or [])} for c in spec["containers"]]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        if self._admission:
            self._admission.add_to_pod(pod, job, role)
        if not metadata["annotations"]:
            del metadata["annotations"]
        return pod

    def _metadata(self, role: Role, index: int, rank: int) -> Json:
        job, replicas = self.job, self.job.replicas[role]
        labels = (replicas.metadata.get("labels") or {}) | rank_labels(job, role, index)
        labels[names.ATTEMPT_LABEL] = str(self.attempt_number)
        if rank == 0:
            labels[names.LEADER_LABEL] = "master"
        metadata = child_metadata(job, names.pod_name(job.name, role, index), labels)
        metadata["annotations"] = dict(replicas.metadata.get("annotations") or {})
        if (container := replicas.container["name"]) != names.TRAINING_CONTAINER:
            # A webhook may put its sidecar first, so "the first container" cannot be read off the pod.
            metadata["annotations"][names.CONTAINER_ANNOTATION] = container
        if finalizers := replicas.metadata.get("finalizers"):
            metadata["finalizers"] = finalizers
        return metadata

    def _common_spec(self, role: Role, *, waits: bool) -> Json:
        job, settings = self.job, self.settings
        spec = deepcopy(job.replicas[role].pod_spec)
        policy = job.restart_policy(role)
        by_operator = job.restarts_as_group or policy is RestartPolicy.EXIT_CODE
        spec["restartPolicy"] = str(RestartPolicy.NEVER if by_operator else policy)
        if job.options.log_tail_in_status and Addition.LOG_TAIL not in self.omitted:
            for container in (*(spec.get("initContainers") or ()), training_container(spec)):
                container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
        add_network(
            spec,
            job,
            self.wiring,
            settings.cluster_domain,
            with_port=Addition.PORT not in self.omitted,
            with_search=Addition.SEARCH_DOMAIN not in self.omitted,
        )
        add_gpu_settings(spec, settings.gpu)
        if job.options.shared_memory and Addition.SHARED_MEMORY not in self.omitted:
            add_shared_memory(spec)
        if waits and not has_own_wait(spec):
            add_wait(spec, job, self.wiring, settings)
        _use_site_registries(spec, settings)
        if self.avoided_nodes and Addition.NODE_AVOIDANCE not in self.omitted:
            _avoid(spec, self.avoided_nodes)
        return spec


def _use_site_registries(spec: Json, settings: Settings) -> None:
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    holders = [(container, "image") for container in containers]
    holders += [(volume["image"], "reference") for volume in spec.get("volumes") or () if volume.get("image")]
    for holder, key in holders:
        if holder.get(key):
            holder[key] = rewrite_image(holder[key], settings.registry_rewrites)
    own = spec.get("imagePullSecrets") or []
    if added := [{"name": name} for name in settings.job_image_pull_secrets if {"name": name} not in own]:
        spec["imagePullSecrets"] = [*own, *added]


def _avoid(spec: Json, nodes: Sequence[str]) -> None:
    node_affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    # A field requirement takes exactly one value.
    requirements = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    preferences = node_affinity.setdefault("preferredDuringSchedulingIgnoredDuringExecution", [])
    preferences.append({"weight": 100, "preference": {"matchFields": requirements}})
