"""Runs two processes on loopback as the pods of one job, and notes how each ends."""

import os
import re
import socket
import subprocess
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Ending = dict[str, Any] | None

# A kubelet cuts a log's tail by length, so paths are given as they would be in a pod.
_PATHS_IN_A_POD = {
    sysconfig.get_path("purelib"): "/usr/local/lib/python3/dist-packages",
    sysconfig.get_path("stdlib"): "/usr/lib/python3",
    sysconfig.get_path("scripts"): "/usr/local/bin",
}


def operators_environment(rank: int, port: int) -> dict[str, str]:
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return (
        rendezvous
        | {f"PET_{name}": value for name, value in rendezvous.items()}
        | {"WORLD_SIZE": "2", "RANK": str(rank), "NODE_RANK": str(rank), "PYTHONUNBUFFERED": "1"}
        | {"PET_NNODES": "2", "PET_NODE_RANK": str(rank), "PET_NPROC_PER_NODE": "auto"}
    )


def _run_pod(command: list[str], env: dict[str, str], seconds: int, paths: dict[str, str]) -> Ending:
    """None if it does not end by itself."""
    command = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word) for word in command]
    started = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace", newline="") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.terminate()  # not SIGKILL, so that a launcher ends its children
            process.wait()
            return None
        output.seek(0)
        log = output.read()
    for path, in_a_pod in (paths | _PATHS_IN_A_POD).items():
        log = log.replace(path, in_a_pod)
    log = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "train-pod", log)
    return {
        "seconds": round(time.monotonic() - started),
        "exitCode": code if code >= 0 else 128 - code,
        "log": log.removesuffix("\n").split("\n") if log else [],
    }


def run_job(
    command: list[str], env: dict[str, str], port: int, seconds: int, paths: dict[str, str]
) -> dict[str, Ending]:
    """Rank 1 is the pod that meets the fault. `paths` says what the logs should call the job's files."""

    def run(rank: int) -> Ending:
        return _run_pod(command, os.environ | operators_environment(rank, port) | env, seconds, paths)

    with ThreadPoolExecutor(2) as pool:
        peer, culprit = pool.map(run, (0, 1))
    return {"culprit": culprit, "peer": peer}
