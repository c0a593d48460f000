import threading

import pytest

from tests.support.jobs import job
from tests.support.objects import bare_pod
from tests.support.ordeal import Ordeal
from tests.support.proxy import Fault
from tests.support.waiting import wait_for


def test_a_start_does_not_scan_etcd_for_the_old_labels(start_operator, apiserver, proxy):
    start_operator(kubeconfig=apiserver.kubeconfig(url=proxy.url))
    assert sorted(
        (call.resource, call.query.get("resourceVersion"))
        for call in proxy.calls
        if call.verb == "list" and "group-name" in call.query.get("labelSelector", "")
    ) == [("pods", "0"), ("services", "0")]


@pytest.mark.parametrize(
    ("slow_lists", "are_refused"),
    [(("pods",), True), (("pods",), False), (("pods", "pytorchjobs"), False)],
    ids=["pods refused", "pods held", "pods and jobs held"],
)
def test_only_brand_new_jobs_begin_before_the_lists_have_come(
    start_operator, apiserver, proxy, api, namespace, slow_lists, are_refused
):
    """Field case 39."""
    if "pytorchjobs" in slow_lists and apiserver.version == "1.30":
        pytest.skip("Kubernetes 1.30 cannot select jobs by their status")
    elsewhere = apiserver.new_namespace()
    api.create(job("host", hostNetwork=True), elsewhere)
    api.create(job("inherited"), elsewhere)
    api.create(bare_pod("inherited-worker-0"), elsewhere)
    created = {"type": "Created", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    api.replace(api.create(job("begun"), elsewhere) | {"status": {"conditions": [created]}}, "status")

    may_list = threading.Event()
    fault = Fault(refuse=503) if are_refused else Fault(until=may_list)
    proxy.rule = lambda call: fault if call.verb == "list" and call.resource in slow_lists else None
    settings = {"watchNamespaces": [namespace, elsewhere]}
    operator = start_operator(settings, kubeconfig=apiserver.kubeconfig(url=proxy.url), wait=False)
    wait_for(lambda: proxy.count("get", "pods", status=200))
    assert next(call.verb for call in proxy.calls if call.resource == "pods") == "get"
    ordeal = Ordeal(api, namespace)
    wait_for(lambda: len(api.list("pods", namespace)) == 9)
    assert operator.probe("/readyz") == 503
    assert {call.body["metadata"]["namespace"] for call in proxy.calls if call.verb == "update"} == {
        namespace
    }

    proxy.rule = None
    may_list.set()
    ordeal.finish()
    wait_for(
        lambda: api.get("pods", "host-master-0", elsewhere) and api.get("pods", "begun-master-0", elsewhere)
    )
