"""A job on the real API server, with the test playing its scheduler and kubelets."""

from tests.support import kubelet
from tests.support.api import ApiFailure, path_of
from tests.support.jobs import state_of
from tests.support.waiting import wait_for


class Submitted:
    def __init__(self, api, namespace, manifest):
        self.api, self.namespace = api, namespace
        self.created = api.create(manifest, namespace)
        self.name = self.created["metadata"]["name"]

    def get(self):
        return self.api.get("pytorchjobs", self.name, self.namespace)

    @property
    def status(self):
        return self.get().get("status", {})

    def edit(self, patch, subresource=None):
        return self.api.patch("pytorchjobs", self.name, self.namespace, patch, subresource)

    def children(self, plural):
        """By name, less the job's: "worker-0"."""
        uid = self.created["metadata"]["uid"]
        return {
            child["metadata"]["name"].removeprefix(self.name + "-"): child
            for child in self.api.list(plural, self.namespace)
            if any(owner["uid"] == uid for owner in child["metadata"].get("ownerReferences", ()))
        }

    def pod(self, short_name):
        return self.api.get("pods", f"{self.name}-{short_name}", self.namespace)

    def uids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.children("pods").items()}

    def wait_pods(self, count, attempt=0):
        def all_made():
            pods = self.children("pods")
            labels = [
                pod["metadata"]["labels"].get("pytorchjob-operator/attempt", "0") for pod in pods.values()
            ]
            assert labels == [str(attempt)] * count, self.status
            return pods

        return wait_for(all_made)

    def wait_status(self, holds):
        def probe():
            status = self.status
            assert holds(status), status
            return status

        return wait_for(probe, "the status")

    def wait_state(self, state):
        return self.wait_status(lambda status: state_of({"status": status}) == state)

    def wait_reason(self, reason):
        return self.wait_status(lambda s: s.get("diagnosis", {}).get("reason") == reason).get("diagnosis")

    def wait_event(self, reason):
        fields = f"involvedObject.name={self.name},involvedObject.kind=PyTorchJob,reason={reason}"
        return wait_for(
            lambda: self.api.list("events", self.namespace, fields=fields), f"the event {reason}"
        )[0]

    def bind(self, short_name, node):
        name = f"{self.name}-{short_name}"
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name},
            "target": {"name": node},
        }
        self.api.request("POST", path_of("pods", self.namespace, name, "binding"), binding)

    def report(self, short_name, status_of, *args, **options):
        pod = self.pod(short_name)
        del pod["metadata"]["resourceVersion"]
        self.api.replace(pod | {"status": status_of(pod, *args, **options)}, "status")

    def kubelet_event(self, short_name, severity, reason, message):
        pod = self.pod(short_name)["metadata"]
        subject = {"kind": "Pod", **{key: pod[key] for key in ("name", "namespace", "uid")}}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "e-"},
            "involvedObject": subject,
        }
        self.api.create(event | {"type": severity, "reason": reason, "message": message}, self.namespace)

    def start(self, count, attempt=0, nodes=None):
        """Without nodes, a deleted pod goes at once. With them, it stays until `confirm_stopped`."""
        for index, name in enumerate(sorted(self.wait_pods(count, attempt))):
            if nodes:
                self.bind(name, nodes[index % len(nodes)])
            self.report(name, kubelet.running)
        return self.wait_state("Running")

    def confirm_stopped(self, short_name):
        def doomed():
            pod = self.pod(short_name)
            return pod and "deletionTimestamp" in pod["metadata"] and pod

        metadata = wait_for(doomed)["metadata"]
        try:
            self.api.delete(
                "pods",
                metadata["name"],
                self.namespace,
                gracePeriodSeconds=0,
                preconditions={"uid": metadata["uid"]},
            )
        except ApiFailure as failure:
            if failure.status not in (404, 409):
                raise
