"""The status writes that kubelets would make. Nothing runs."""

from hack.bench.stage import NAMESPACE
from hack.bench.wire import change
from hack.bench.workload import IMAGE
from pytorchjob_operator.kube.clock import timestamp

RANK0_ADDRESS = "127.244.0.1"


def running(name):
    return _report(name, "Running", {"running": {"startedAt": timestamp()}})


def exited(name, code, message=""):
    return _report(name, "Failed" if code else "Succeeded", _ended(code, message))


def _report(name, phase, state):
    is_master = name.endswith("-master-0")
    address = (
        RANK0_ADDRESS if is_master else "127.244.{}.{}".format(*divmod(256 + int(name.split("-")[-1]), 256))
    )
    ready = str(phase == "Running")
    conditions = {
        "PodScheduled": "True",
        "Initialized": "True",
        "ContainersReady": ready,
        "Ready": ready,
    }
    status = {
        "phase": phase,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": timestamp(),
        "conditions": [
            {"type": k, "status": v, "lastTransitionTime": timestamp()} for k, v in conditions.items()
        ],
        "containerStatuses": [_container("pytorch", state)],
    }
    return change("pods", NAMESPACE, name, {"status": status}, "status")


def _ended(code, message=""):
    times = {"startedAt": timestamp(), "finishedAt": timestamp()}
    return {
        "terminated": {
            "exitCode": code,
            "reason": "Error" if code else "Completed",
            "message": message,
            **times,
        }
    }


def _container(name, state):
    started = "running" in state
    return {
        "name": name,
        "image": IMAGE,
        "state": state,
        "ready": started,
        "started": started,
        "restartCount": 0,
    }
