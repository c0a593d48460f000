"""The statuses that Kueue would give a Workload. Each takes the Workload and returns its status."""

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
WORKLOADS = "kueue.x-k8s.io/v1beta2/workloads"
REPLACES = "kueue.x-k8s.io/workload-slice-replacement-for"
TOLERATION = {"key": "pool", "operator": "Equal", "value": "a100", "effect": "NoSchedule"}
FLAVOR = {"nodeLabels": {"pool": "a100"}, "tolerations": [TOLERATION]}


def condition(workload, kind):
    conditions = workload.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def holds(workload, kind):
    return condition(workload, kind).get("status") == "True"


def uses_quota(workload):
    return holds(workload, "QuotaReserved") and not holds(workload, "Finished")


def size(workload):
    return sum(pod_set["count"] for pod_set in workload["spec"]["podSets"])


def with_conditions(workload, *changes, **fields):
    status = workload.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    for kind, value, reason, message in changes:
        entry = {"type": kind, "status": str(value), "reason": reason, "message": message}
        conditions[kind] = entry | {"lastTransitionTime": "2026-01-01T00:00:00Z"}
    return status | {"conditions": [*conditions.values()], **fields}


def pending(workload, message="insufficient unused quota for nvidia.com/gpu in flavor a100, 1 more needed"):
    return with_conditions(workload, ("QuotaReserved", False, "Pending", message))


def admitted(workload, checks=(), **assignment):
    assignments = [
        {"name": each["name"], "count": each["count"], "flavors": {"nvidia.com/gpu": "a100"}, **assignment}
        for each in workload["spec"]["podSets"]
    ]
    return with_conditions(
        workload,
        ("QuotaReserved", True, "QuotaReserved", ""),
        ("Admitted", all(check["state"] == "Ready" for check in checks), "Admitted", ""),
        ("Evicted", False, "QuotaReserved", ""),
        admission={"clusterQueue": "all", "podSetAssignments": assignments},
        admissionChecks=list(checks),
    )


def evicted(workload, reason="Preempted", message="Preempted to accommodate a workload"):
    return with_conditions(workload, ("Evicted", True, reason, message))


def replaced(workload):
    return with_conditions(workload, ("Finished", True, "WorkloadSliceReplaced", ""))
