"""A fresh API server for one scenario, on which contenders take turns under equal conditions."""

import asyncio
import base64
import json
import os
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from hack.bench.wire import Wire
from tests.support.apiserver import ApiServer
from tests.support.operator import Operator
from tests.support.processes import tool

NAMESPACE = "bench"
WIPED = ("pods", "services/specs", "events", "configmaps", "jobs", "kubeflow.org/pytorchjobs")


class Stage:
    def __init__(self, server):
        self.server = server
        server.install_crd()
        server.new_namespace(NAMESPACE)
        # A service account, because an administrator is exempt from the server's flow control.
        token = server.service_account_token(NAMESPACE, "contender")
        server.api.create(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": "contender"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "name": "contender", "namespace": NAMESPACE}],
            }
        )
        self.kubeconfig = server.kubeconfig(token, NAMESPACE)
        self._token = token
        # For users, kubelets and stopwatches.
        self.world = Wire(server, server.token)
        # Who used how many CPU seconds during the last measurement.
        self.cpu_used = {}
        self._operator = None

    def bare_client(self):
        """New for each turn, so that it has to open its connections as the others do."""
        return Wire(self.server, self._token)

    @contextmanager
    def operator(self, wait=True, leader_elect=False):
        """The real program, at its default settings."""
        with Operator(self.kubeconfig, leader_elect=leader_elect) as operator:
            self._operator = operator
            yield operator.wait_ready() if wait else operator
            self._operator = None
            if errors := operator.records("error"):
                raise RuntimeError(f"The operator logged errors, the first being {errors[0]}")

    @contextmanager
    def counting_cpu(self):
        def so_far():
            processes = {"api_server": self.server.process, "etcd": self.server.etcd, "operator": operator}
            others = {name: cpu_seconds(process) for name, process in processes.items() if process}
            return others | {"benchmark": time.process_time()}

        operator = self._operator
        before = so_far()
        yield
        self.cpu_used = {name: seconds - before[name] for name, seconds in so_far().items()}

    async def _etcdctl(self, *words):
        program = tool(f"kubernetes-{self.server.version}", "etcdctl")
        command = [program, "--endpoints", self.server.etcd_url, "--command-timeout=60s", *words]
        return (await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)).stdout

    async def stored_bytes(self):
        """By kind, as etcd holds them."""
        sizes = {}
        for prefix in WIPED:
            found = await self._etcdctl("get", "--prefix", f"/registry/{prefix}/{NAMESPACE}/", "-w", "json")
            entries = json.loads(found).get("kvs", ())
            sizes[prefix] = sum(len(base64.b64decode(entry["value"])) for entry in entries)
        return sizes

    async def wipe(self):
        """Straight from etcd, which takes a moment where the API would take as long as the measurement."""
        for prefix in WIPED:
            await self._etcdctl("del", "--prefix", f"/registry/{prefix}/{NAMESPACE}/")
        await self.calm()

    def cpu_seconds_of_strangers(self):
        """The CPU time so far of all that is not the benchmark. Call it while no contender is running."""
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        ours = sum(os.times()[:4]) + cpu_seconds(self.server.process) + cpu_seconds(self.server.etcd)
        return (user + nice + system) / os.sysconf("SC_CLK_TCK") - ours

    async def calm(self, *others):
        """Waits until the API server, and these other processes, have finished with what went before."""
        processes = [self.server.process, *others]
        while True:
            before = sum(map(cpu_seconds, processes))
            await asyncio.sleep(0.25)
            if sum(map(cpu_seconds, processes)) - before < 0.04:
                return


@asynccontextmanager
async def new_stage():
    with ApiServer() as server:
        stage = Stage(server)
        async with stage.world:
            # The API server holds each create of a job for 2 s, until its CRD is 2 s old.
            await asyncio.sleep(2)
            yield stage


def cpu_seconds(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
