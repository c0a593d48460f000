"""Chooses how the ranks of a new attempt will find each other."""

from pytorchjob_operator.api.attempt import Wiring
from pytorchjob_operator.api.digest import digest
from pytorchjob_operator.api.job import Job
from pytorchjob_operator.api.names import PORT_NAME, Json, Role
from pytorchjob_operator.render.launch import launch_of

# Above this, `services: Auto` makes no Service per pod: each costs the cluster several writes.
PER_POD_SERVICE_LIMIT = 64


def declared_port(container: Json) -> int | None:
    ports = container.get("ports") or ()
    return next((port.get("containerPort") for port in ports if port.get("name") == PORT_NAME), None)


def port_number(text: str | None) -> int | None:
    valid = text and len(text) <= 5 and text.isascii() and text.isdigit() and 0 < int(text) < 65536
    return int(text) if text and valid else None


def _port_in_command(job: Job, container: Json) -> int | None:
    """The launcher binds it whatever the operator says, so it is the one that the scheduler must know of."""
    launch = launch_of(container, container.get("env") or [])
    if launch is None or "etcd" in (launch.value(launch.launcher.backend) or ""):
        return None
    if launch.flag(launch.launcher.endpoint) is not None:
        endpoint = launch.launcher.endpoint
        # Only the port need be known: the host is often one of the operator's variables.
        port = port_number((launch.value(endpoint) or launch.flag(endpoint) or "").rpartition(":")[2])
        return port if not job.elastic or job.elastic.backend == "c10d" else None
    return None if job.elastic else port_number(launch.value(launch.launcher.port))


def chosen_port(job: Job) -> int | None:
    """The port that the job asks for, if it does."""
    role, _ = job.shape.slot(0)
    container = job.replicas[role].container
    if job.host_network and (port := _port_in_command(job, container)):
        return port
    if job.elastic and role is Role.WORKER:
        return (job.elastic.port if job.hosts_rendezvous else None) or declared_port(container)
    literals = {entry.get("name"): entry.get("value") for entry in container.get("env") or ()}
    return port_number(literals.get("MASTER_PORT")) or declared_port(container)


def nproc_per_node(job: Job) -> str:
    return job.nproc_per_node or str((job.elastic and job.elastic.nproc_per_node) or "auto")


def has_own_naming(pod_spec: Json) -> bool:
    """Under setHostnameAsFQDN, our subdomain would take the host name past the kernel's 64 characters."""
    own = any(pod_spec.get(key) for key in ("hostname", "subdomain", "setHostnameAsFQDN"))
    return own or pod_spec.get("dnsPolicy") == "None"


def _rendezvous_id(job: Job, attempt_number: int) -> str | None:
    """New in every attempt, because a rendezvous that has been closed never opens again."""
    if job.elastic is None:
        return None
    base = job.elastic.rendezvous_id or job.uid or job.name
    return f"{base}-{attempt_number}" if attempt_number else base


def rendezvous_digest(job: Job) -> str:
    elastic = job.elastic
    return (
        digest([elastic.backend, elastic.host, elastic.port, elastic.conf, elastic.standalone])
        if elastic
        else ""
    )


def new_wiring(job: Job, attempt_number: int, port: int) -> Wiring:
    most_pods = max(job.shape.size, job.elastic.max_replicas if job.elastic else 0)
    return Wiring(
        port=port,
        host_network=job.host_network,
        nproc_per_node=nproc_per_node(job),
        node_range=(job.elastic.min_replicas, job.elastic.max_replicas) if job.elastic else None,
        rendezvous_id=_rendezvous_id(job, attempt_number),
        rendezvous_digest=rendezvous_digest(job),
        shared_service=True,
        per_pod_services=(
            job.options.services == "PerPod"
            or (job.options.services == "Auto" and most_pods <= PER_POD_SERVICE_LIMIT)
            or any(has_own_naming(replicas.pod_spec) for replicas in job.replicas.values())
        ),
    )
