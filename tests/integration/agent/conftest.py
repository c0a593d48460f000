"""The real agent as a process, started by the very script that a pod has, with the test as its kubelet."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pytorchjob_operator.agent.protocol import AgentOptions, encode, split_message
from pytorchjob_operator.render.agent import SCRIPT
from tests.support.agents import COMMAND
from tests.support.jobs import job
from tests.support.processes import tool
from tests.support.rendering import rendered
from tests.support.waiting import wait_for


class Pod:
    def __init__(self, root, python):
        self.root, self.python, self._started = root, python, []
        self.code = root / "code/pytorchjob_operator/agent"
        for folder in (self.code, root / "orders", root / "state", root / "work"):
            folder.mkdir(parents=True)
        (source,) = rendered(job(container=COMMAND), kind="ConfigMap").values()
        for name, text in source["data"].items():
            (self.code / name).write_text(text)
        (root / "orders/name").write_text("train-master-0")
        self.env = {"PATH": f"{python.parent}:/usr/bin:/bin", "RANK": "3", "PYTORCHJOB_ATTEMPT": "0"}

    def start(self, *words, env=None, **options):
        """A new container. Without options, it has no agent."""
        (self.root / "message").write_text("")
        agent = (
            ["sh", "-c", SCRIPT, self.root, self.root / "message", encode(AgentOptions(**options))]
            if options
            else []
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*agent, *words], env=self.env | (env or {}), cwd=self.root / "work", **pipes
        )
        self._started.append(process)
        return process

    def run(self, *words, stdin=b"", **options):
        process = self.start(*words, **options)
        return *process.communicate(stdin, timeout=60), process.returncode

    def order(self, order):
        (self.root / "orders/next").write_text(encode(order))
        os.replace(self.root / "orders/next", self.root / "orders/order")

    def wait_for_file(self, name):
        return wait_for(
            lambda: (self.root / "work" / name).exists() and (self.root / "work" / name).read_text()
        )

    @property
    def record(self):
        return split_message((self.root / "message").read_text())[0]

    def stop(self):
        for process in self._started:
            with process:
                process.terminate()


@pytest.fixture(params=["python-oldest", "this python", "python-newest"])
def pod(request, tmp_path):
    python = (
        Path(sys.executable).resolve() if request.param == "this python" else tool(request.param, "python3")
    )
    pod = Pod(tmp_path, python)
    yield pod
    pod.stop()
