"""Kueue's side of a history, and what must hold of the quota."""

from tests.simulation.oracle import require
from tests.support import kueue


def _workers(workload):
    return next((each["count"] for each in workload["spec"]["podSets"] if each["name"] == "worker"), 0)


def admit(world):
    """False if none waits. A slice takes the quota from the one that it replaces, in a second write."""
    by_name = {each["metadata"]["name"]: each for each in world.workloads}
    for workload in by_name.values():
        old = by_name.get(workload["metadata"]["annotations"].get(kueue.REPLACES, "").rpartition("/")[2])
        if kueue.uses_quota(workload) and old and kueue.uses_quota(old):
            world.kueue(kueue.replaced, workload=old)
            return True
        if not kueue.holds(workload, "QuotaReserved") and not kueue.holds(workload, "Finished"):
            world.kueue(kueue.admitted, workload=workload)
            return True
    return False


def preempt(world):
    for workload in filter(kueue.uses_quota, world.workloads):
        world.kueue(kueue.evicted, workload=workload)
        world.tally["preemptions"] += 1


def check_quota(world):
    """After each of the operator's writes."""
    reserved = [each for each in world.workloads if kueue.uses_quota(each)]
    live = [
        name
        for name, pod in world.our_pods.items()
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    ]
    require(reserved or not live, "a pod exists without quota")
    workers = sum(name.startswith("worker") for name in live)
    require(workers <= max(map(_workers, reserved), default=0), "there are more pods than quota")


def check_deletion(world, workload):
    """Only what makes an admission useless may end it."""
    if workload and kueue.uses_quota(workload) and not kueue.holds(workload, "Evicted"):
        require(world.edited or world.scaled or world.was_suspended, "a restart lost the quota")
