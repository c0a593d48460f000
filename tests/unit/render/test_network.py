import pytest

from tests.support.agents import waits_for_rank0
from tests.support.jobs import elastic_job, job
from tests.support.rendering import rendered


def test_bare_names_resolve_through_one_service_in_the_clusters_own_domain():
    manifest = job(dnsConfig={"searches": ["corp.test"]})
    spec = rendered(manifest, {"clusterDomain": "k8s.test"})["worker-1"]["spec"]
    assert (spec["hostname"], spec["subdomain"]) == ("train-worker-1", "train-ranks")
    assert spec["dnsConfig"]["searches"] == ["train-ranks.ml.svc.k8s.test", "corp.test"]
    for service in rendered(manifest, kind="Service").values():
        assert (service["spec"]["clusterIP"], service["spec"]["publishNotReadyAddresses"]) == ("None", True)


@pytest.mark.parametrize(
    ("manifest", "count"),
    [
        (job(workers=63), 65),
        (job(workers=64), 3),
        (job(workers=64, options={"services": "PerPod"}), 66),
        (job(options={"services": "Shared"}), 3),
        (job(options={"services": "Shared"}, subdomain="own"), 4),
        (elastic_job(most=100), 2),
    ],
)
def test_how_many_services_there_are(manifest, count):
    services = rendered(manifest, kind="Service")
    assert len(services) == count
    assert {"ranks", "worker-0"} <= set(services)


@pytest.mark.parametrize("own", [{"hostname": "h"}, {"subdomain": "s"}, {"dnsPolicy": "None"}])
def test_a_templates_own_naming_is_kept(own):
    spec = rendered(job(**own))["worker-0"]["spec"]
    assert {
        key: spec[key] for key in ("hostname", "subdomain", "dnsPolicy", "dnsConfig") if key in spec
    } == own


def test_unnamed_and_udp_ports_make_a_valid_service():
    ports = [{"containerPort": 80}, {"containerPort": 80, "protocol": "UDP"}]
    assert rendered(job(container={"ports": ports}), kind="Service")["master-0"]["spec"]["ports"] == [
        {"name": "tcp-80", "port": 80},
        {"name": "udp-80", "port": 80, "protocol": "UDP"},
        {"name": "pytorchjob-port", "port": 23456},
    ]


def test_under_host_network_every_pod_uses_cluster_dns_declares_the_port_and_waits():
    for pod in rendered(job(hostNetwork=True)).values():
        spec = pod["spec"]
        assert spec["dnsPolicy"] == "ClusterFirstWithHostNet"
        assert spec["containers"][0]["ports"] == [
            {"name": "pytorchjob-port", "containerPort": 23456, "hostPort": 23456}
        ]
        assert waits_for_rank0(pod)


def test_a_host_name_that_is_to_be_fully_qualified_gets_no_subdomain():
    """With ours, it would have 66 characters."""
    manifest = job("llama-finetune", workers=70, setHostnameAsFQDN=True)
    assert "subdomain" not in rendered(manifest)["worker-69"]["spec"]
    assert "worker-69" in rendered(manifest, kind="Service")
