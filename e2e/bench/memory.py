"""The operator's memory in its own pod, where it needs no kubeconfig."""

from e2e.support.cluster import is_ready, kubectl, wait_for

NAME = "pytorchjob-operator"


def of_new_leader(cluster):
    """Its peak in MiB, once it is ready."""

    def ready_leader():
        (lease,) = cluster.api.list("leases", NAME)
        name = lease["spec"].get("holderIdentity", "").partition("_")[0]
        pod = name and cluster.api.get("pods", name, NAME)
        return pod and is_ready(pod) and name

    wait_for(lambda: not cluster.api.list("pytorchjobs"))
    kubectl("delete", "pods", "--all", f"--namespace={NAME}")
    leader = wait_for(ready_leader)
    kubectl("rollout", "status", f"deployment/{NAME}", f"--namespace={NAME}")
    status = kubectl("exec", leader, f"--namespace={NAME}", "--", "cat", "/proc/1/status")
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
