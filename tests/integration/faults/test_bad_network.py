"""The real program behind a proxy that misbehaves. Every job must still end right."""

import random

import pytest

from tests.support.ordeal import Ordeal
from tests.support.proxy import Fault
from tests.support.waiting import wait_for

RESTARTS = "pytorchjob_operator_watch_restarts_total"
WRITE_FAULTS = {
    "429 with Retry-After": [Fault(refuse=429, retry_after=1)],
    "5xx": [Fault(refuse=500), Fault(refuse=502), Fault(refuse=503, retry_after=0), Fault(refuse=504)],
    "lost replies": [Fault(lose_reply=True)],
    "slow replies": [Fault(delay=0.05), Fault(delay=0.3), Fault(delay=1)],
}


@pytest.fixture
def operator(start_operator, apiserver, proxy):
    return start_operator(kubeconfig=apiserver.kubeconfig(url=proxy.url))


@pytest.mark.parametrize("kind", WRITE_FAULTS)
def test_jobs_end_right_when_a_quarter_of_all_requests_go_wrong(operator, proxy, api, namespace, kind):
    chance, injected = random.Random(1), []

    def rule(call):
        if chance.random() >= 0.25:
            return None
        injected.append(call)
        return chance.choice(WRITE_FAULTS[kind])

    proxy.rule = rule
    Ordeal(api, namespace).finish()
    assert {call.resource for call in injected if call.is_write} - {"events"}
    assert operator.records("error") == []


def test_jobs_end_right_when_watches_miss_events_and_expire(operator, proxy, api, namespace):
    ordeal, expired = Ordeal(api, namespace), set()

    def expire_each_watch_once(call):
        watch = call.resource, call.query.get("labelSelector")
        if call.verb != "watch" or watch in expired:
            return None
        expired.add(watch)
        return Fault(refuse=410)

    proxy.rule = expire_each_watch_once
    for creates in (1, 9, 10):  # The first pod, the last of the first attempts, the first of the restart.
        ordeal.play_until(lambda creates=creates: proxy.count("create", "pods") >= creates)
        proxy.silence_watches()
        ordeal.play_until(lambda: True)
        expired.clear()
        proxy.cut_watches()
    ordeal.finish()
    assert operator.metric(RESTARTS, resource="pods", cause="expired") > 0
    assert operator.records("error") == []


def test_jobs_end_right_when_watches_are_cut_and_nothing_is_listed_again(operator, proxy, api, namespace):
    lists, ordeal = proxy.count("list", "pods"), Ordeal(api, namespace)
    for creates in (1, 9, 10):
        ordeal.play_until(lambda creates=creates: proxy.count("create", "pods") >= creates)
        proxy.cut_watches()
    ordeal.finish()
    assert operator.metric(RESTARTS, resource="pods") > 0
    assert proxy.count("list", "pods") == lists


def test_jobs_end_right_when_every_watch_goes_half_open(operator, proxy, api, namespace):
    wait_for(
        lambda: proxy.open_watches == sum((call.verb, call.status) == ("list", 200) for call in proxy.calls)
    )

    def silence_at_the_first_pod(call):
        if (call.verb, call.resource) == ("create", "pods"):
            proxy.rule = None
            proxy.silence_watches()

    proxy.rule = silence_at_the_first_pod
    Ordeal(api, namespace).finish()
    assert operator.metric(RESTARTS, resource="pods", cause="silent") > 0
    # Blind as it was, it did not repeat its own writes.
    assert proxy.count("create", "pods", status=409) == 0
    assert operator.probe("/healthz") == 200
