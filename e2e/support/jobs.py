"""A namespace and the jobs in it, seen as their user would see them."""

import json
import re

import yaml

from e2e.support.cluster import kubectl, wait_for
from tests.support.api import path_of
from tests.support.processes import ROOT

TRAIN = ROOT / "examples/train.py"
WORKLOADS = ROOT / "e2e/workloads"


class Namespace:
    def __init__(self, cluster, labels=None):
        self.cluster = cluster
        self.api = cluster.api
        self.name = cluster.new_namespace(labels)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.api.delete("namespaces", self.name)
        if self.api.get("v1/persistentvolumes", f"checkpoints-{self.name}"):
            self.api.delete("v1/persistentvolumes", f"checkpoints-{self.name}")

    def kubectl(self, verb, *words, **options):
        # After the verb, since kubectl takes no flag before a plugin's name.
        return kubectl(verb, "--namespace", self.name, *words, **options)

    def plugin(self, verb, *words, **options):
        return kubectl("pytorchjob", verb, "--namespace", self.name, *words, **options)

    def create(self, kind, name, **fields):
        """A core object."""
        return self.api.create(
            {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields, self.name
        )

    def submit(self, manifest):
        self.api.create(manifest, self.name)
        return Job(self, manifest["metadata"]["name"])

    def apply_example(self, name):
        created = self.kubectl("apply", "--filename", f"examples/{name}.yaml", "--output", "json")
        return Job(self, json.loads(created)["metadata"]["name"])

    def prepare_training(self, *, paced=False):
        """What the examples ask for first. Paced, train.py lingers mid-run: see workloads/paced.py."""
        files = {"train.py": TRAIN} | {path.name: path for path in WORKLOADS.glob("*.py")}
        if paced:
            files |= {"train.py": WORKLOADS / "paced.py", "example.py": TRAIN}
        self.create("ConfigMap", "train", data={name: path.read_text() for name, path in files.items()})
        self.cluster.add_checkpoint_volume(self.name)

    def log(self, pod, container="pytorch", **params):
        """Empty until the container has started."""
        response = self.api.send("GET", path_of("pods", self.name, pod, "log"), container=container, **params)
        return response.text if response.ok else ""

    def describe(self):
        jobs = self.api.list("pytorchjobs", self.name)
        parts = [yaml.safe_dump({job["metadata"]["name"]: job.get("status")}) for job in jobs]
        parts.append(self.kubectl("get", "pods", "--output", "wide"))
        parts.append(self.kubectl("events")[-5000:])
        for pod in self.api.list("pods", self.name):
            for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
                names = pod["metadata"]["name"], container["name"]
                parts.append(f"--- {'/'.join(names)}\n{self.log(*names, tailLines=25)}")
        return "\n".join(parts)


class Job:
    def __init__(self, namespace, name):
        self.namespace = namespace
        self.api = namespace.api
        self.name = name

    def status(self):
        return self.api.get("pytorchjobs", self.name, self.namespace.name).get("status", {})

    def state(self):
        return (self.status().get("conditions") or [{}])[-1].get("type")

    def wait_until(self, state):
        def reached():
            now = self.state()
            if now != state and now in ("Succeeded", "Failed"):
                raise RuntimeError(f"Job {self.name} has {now}, and will never be {state}")
            return now == state

        wait_for(reached, f"job {self.name} to be {state}")
        return self.status()

    def row(self):
        """Its line of `kubectl get pytorchjobs --output wide`, by column."""
        header, line = self.namespace.kubectl("get", "pytorchjob", self.name, "--output", "wide").splitlines()
        starts = [title.start() for title in re.finditer(r"\S+", header)]
        cells = [line[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)]
        return dict(zip(header.split(), cells, strict=True))

    def pods(self):
        """By name, less the job's: "master-0", "worker-0"."""
        pods = self.api.list("pods", self.namespace.name, f"training.kubeflow.org/job-name={self.name}")
        return {pod["metadata"]["name"].removeprefix(f"{self.name}-"): pod for pod in pods}

    def uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def nodes(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}

    def container(self, pod, name="pytorch"):
        """Its status; empty until there is one."""
        status = self.pods().get(pod, {}).get("status", {})
        statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        return next((container for container in statuses if container["name"] == name), {})

    def events(self):
        events = self.api.list("events", self.namespace.name)
        return [event for event in events if event["involvedObject"]["name"] == self.name]

    def first_failure(self):
        return wait_for(lambda: self.status().get("failures"), f"job {self.name} to have a failure")[0]

    def log(self, pod, container="pytorch"):
        return self.namespace.log(f"{self.name}-{pod}", container)

    def wait_for_line(self, pod, pattern, container="pytorch"):
        return wait_for(
            lambda: re.search(pattern, self.log(pod, container)), f"{self.name}-{pod} to log {pattern!r}"
        )

    def execute(self, pod, script, container="pytorch"):
        """The script may end the container, and so the connection: check its effect, not its exit code."""
        command = ["exec", f"{self.name}-{pod}", "--container", container, "--", "sh", "-c", script]
        self.namespace.kubectl(*command, check=False)

    def release(self, pod, container="pytorch"):
        """Ends manifests.HOLD."""
        self.execute(pod, "touch /tmp/released", container)
