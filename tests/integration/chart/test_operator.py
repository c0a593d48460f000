"""The real operator, installed by the chart, does what the values say and passes `helm test`."""

import socket
import subprocess
import sys

import pytest

from tests.integration.chart.deployed import deployed_operator, pods_of
from tests.integration.crd.cases import job, replica
from tests.support.processes import ROOT
from tests.support.waiting import wait_for


def helm_test(pod, address, operator):
    """What the test pod runs, pointed at one replica, with no time to retry."""
    _, _, script = pod["spec"]["containers"][0]["command"]
    return subprocess.run(
        [sys.executable, "-c", script, address, str(operator.port), "0"], capture_output=True, text=True
    )


def test_values_work_through_to_a_jobs_pods(install, apiserver, api, cluster, namespace):
    """The air-gapped and GPU examples together, in another cluster domain."""
    examples = [f"--values={ROOT}/examples/values/{name}.yaml" for name in ("air-gapped", "gpu-nodes")]
    values = {"clusterDomain": "corp.test", "initImage": {"repository": "busybox", "tag": "1.37"}}
    install(*examples, values=values)
    api.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia"},
            "handler": "nvidia",
        }
    )
    worker = replica()
    # With a probe, it gets the wait container.
    worker["template"]["spec"]["containers"][0]["livenessProbe"] = {"tcpSocket": {"port": 1}}
    worker["template"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    with deployed_operator(apiserver, cluster.namespace):
        api.create(job({"Master": replica(), "Worker": worker}), namespace)
        cpu, gpu = (pod["spec"] for pod in pods_of(api, namespace, 2))

    assert gpu["containers"][0]["image"] == "registry.example.com/mirror/docker.io/library/train"
    assert gpu["initContainers"][0]["image"] == "registry.example.com/platform/busybox:1.37"
    assert gpu["imagePullSecrets"] == [{"name": "registry-login"}]
    assert gpu["dnsConfig"]["searches"] == [f"train-ranks.{namespace}.svc.corp.test"]
    assert (gpu["runtimeClassName"], gpu["nodeSelector"]) == ("nvidia", {"example.com/pool": "gpu"})
    assert "dedicated" in str(gpu["tolerations"])
    assert "dedicated" not in str(cpu["tolerations"])


def test_helm_test_passes_only_where_a_replica_leads(helm, install, apiserver, cluster):
    install()
    pod = helm.render().one("Pod")
    with deployed_operator(apiserver, cluster.namespace) as leader:
        wait_for(lambda: helm_test(pod, "127.0.0.1", leader).returncode == 0)
        with deployed_operator(apiserver, cluster.namespace) as standby:
            assert "0 of 1 replicas lead" in helm_test(pod, "127.0.0.1", standby).stderr
    assert "Connection refused" in helm_test(pod, "127.0.0.1", leader).stderr


def test_the_operator_is_reachable_over_ipv6(helm, install, apiserver, cluster):
    """The kubelet's probes and `helm test` use the pod's own address, whatever its family."""
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    install()
    manifest = helm.render()
    assert "ipFamilies" not in manifest.one("Service")["spec"]
    with deployed_operator(apiserver, cluster.namespace) as operator:
        wait_for(lambda: "at ::1 leads" in helm_test(manifest.one("Pod"), "::1", operator).stdout)
