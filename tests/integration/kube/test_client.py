import asyncio
import itertools

import pytest

from pytorchjob_operator.kube import client as client_module
from pytorchjob_operator.kube import transport
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.find_credentials import find_credentials
from pytorchjob_operator.kube.resources import LEASES, PODS
from tests.support.objects import CONFIG_MAPS, bare_pod, config_map
from tests.support.processes import free_port
from tests.support.proxy import Fault
from tests.support.waiting import until


async def failure_of(request):
    with pytest.raises(ApiError) as raised:
        await request
    return raised.value


def first(times, fault):
    calls = itertools.count()
    return lambda call: fault if next(calls) < times else None


async def test_what_is_written_can_be_read_back(client, namespace):
    await client.create(CONFIG_MAPS, namespace, config_map("a", keep="1", drop="2"))
    await client.patch(CONFIG_MAPS, namespace, "a", {"data": {"drop": None, "add": "ü"}})
    assert (await client.get(CONFIG_MAPS, namespace, "a"))["data"] == {"keep": "1", "add": "ü"}


async def test_a_reply_is_whole_unless_brief_ones_were_asked_for(client, proxied_client, namespace):
    assert "data" in await proxied_client.create(CONFIG_MAPS, namespace, config_map("whole", a="1"))
    brief = await client.create(CONFIG_MAPS, namespace, config_map("brief", a="1"))
    assert brief.keys() == {"apiVersion", "kind", "metadata"}


async def test_an_error_carries_the_servers_own_words(client, namespace):
    await client.create(CONFIG_MAPS, namespace, config_map("a"))
    error = await failure_of(client.create(CONFIG_MAPS, namespace, config_map("a")))
    assert (error.status, error.reason, error.outcome_unknown) == (409, "AlreadyExists", False)
    assert error.message == 'configmaps "a" already exists'


async def test_a_server_that_is_down_is_named_plainly(apiserver):
    url = f"https://127.0.0.1:{free_port()}"
    async with Client(find_credentials(str(apiserver.kubeconfig(url=url)))) as client:
        error = await failure_of(client.list(PODS))
    assert error.message == f"cannot connect to {url}: Connection refused"


async def test_a_name_cannot_reach_into_the_url(client, namespace):
    await client.create(CONFIG_MAPS, namespace, config_map("a"))
    assert (await failure_of(client.get(CONFIG_MAPS, namespace, "a?b=c"))).status == 404


async def test_a_list_follows_its_pages_and_its_selector(proxied_client, proxy, api, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for number in range(6):
        api.create(config_map(f"m{number}", {"side": "in" if number else "out"}), namespace)
    items = await proxied_client.list(CONFIG_MAPS, namespace, label_selector="side in (in)")
    assert [item["metadata"]["name"] for item in items] == ["m1", "m2", "m3", "m4", "m5"]
    assert proxy.count("list", "configmaps") == 3


async def test_a_delete_spares_a_successor_and_a_newer_version(client, api, namespace):
    old = api.create(config_map("a"), namespace)["metadata"]
    api.delete("configmaps", "a", namespace)
    new = api.create(config_map("a"), namespace)["metadata"]
    assert (await failure_of(client.delete(CONFIG_MAPS, namespace, "a", uid=old["uid"]))).status == 409
    stale = client.delete(
        CONFIG_MAPS, namespace, "a", uid=new["uid"], resource_version=old["resourceVersion"]
    )
    assert (await failure_of(stale)).status == 409
    await client.delete(CONFIG_MAPS, namespace, "a", uid=new["uid"])
    assert api.get("configmaps", "a", namespace) is None


async def test_a_delete_can_shorten_the_grace_period(client, api, namespace):
    pod = bare_pod("a")
    pod["spec"]["nodeName"] = "node"
    uid = api.create(pod, namespace)["metadata"]["uid"]
    await client.delete(PODS, namespace, "a", uid=uid, grace_seconds=7)
    assert api.get("pods", "a", namespace)["metadata"]["deletionGracePeriodSeconds"] == 7
    await client.delete(PODS, namespace, "a", uid=uid, grace_seconds=0)
    assert api.get("pods", "a", namespace) is None


async def test_a_status_from_a_stale_view_is_refused(client, api, namespace):
    pod = api.create(bare_pod("a"), namespace)
    await client.replace_status(PODS, pod | {"status": pod["status"] | {"phase": "Running"}})
    assert (await failure_of(client.replace_status(PODS, pod))).reason == "Conflict"
    assert api.get("pods", "a", namespace)["status"]["phase"] == "Running"


async def test_the_server_understands_a_log_request(proxied_client, proxy, api, namespace):
    api.create(bare_pod("a"), namespace)
    options = {"lines": 1, "most_bytes": 64, "previous": False}
    assert await proxied_client.read_log_end(namespace, "a", "main", **options) == ""
    assert proxy.calls[0].query == {"container": "main", "tailLines": "1"}
    refusal = await failure_of(proxied_client.read_log_end(namespace, "a", "x", **options))
    assert "not valid for pod" in refusal.message


@pytest.mark.parametrize("status", [429, 503])
async def test_a_write_is_sent_again_when_the_server_says_when(proxied_client, proxy, namespace, status):
    proxy.rule = first(2, Fault(refuse=status, retry_after=0))
    await proxied_client.create(CONFIG_MAPS, namespace, config_map("a"))
    assert [call.status for call in proxy.calls] == [None, None, 201]


async def test_a_write_waits_as_long_as_it_is_told(proxied_client, proxy, namespace):
    proxy.rule = first(1, Fault(refuse=429, retry_after=1))
    clock = asyncio.get_running_loop().time
    started = clock()
    await proxied_client.create(CONFIG_MAPS, namespace, config_map("a"))
    assert clock() - started >= 1


async def test_retries_come_to_an_end(proxied_client, proxy, namespace):
    proxy.rule = lambda call: Fault(refuse=429, retry_after=0)
    assert (await failure_of(proxied_client.create(CONFIG_MAPS, namespace, config_map("a")))).status == 429
    assert len(proxy.calls) == transport.MAX_TRIES


@pytest.mark.parametrize("fault", [Fault(refuse=500), Fault(lose_reply=True), Fault(hang=True)])
async def test_a_create_that_may_have_happened_is_not_repeated(
    proxied_client, proxy, namespace, fault, monkeypatch
):
    monkeypatch.setattr(transport, "REQUEST_SECONDS", 1)
    proxy.rule = lambda call: fault
    assert (await failure_of(proxied_client.create(CONFIG_MAPS, namespace, config_map("a")))).outcome_unknown
    assert len(proxy.calls) == 1


async def test_full_write_slots_hold_up_neither_reads_nor_the_lease(apiserver, proxy, namespace, background):
    proxy.rule = lambda call: Fault(hang=True) if call.resource == "configmaps" else None
    credentials = find_credentials(str(apiserver.kubeconfig(url=proxy.url)))
    async with Client(credentials, max_concurrent_writes=3) as client:
        writes = [background(client.create(CONFIG_MAPS, namespace, config_map(f"m{n}"))) for n in range(10)]
        await until(lambda: proxy.count("create", "configmaps") >= 3)
        await client.create(LEASES, namespace, {"metadata": {"name": "a"}}, lane=None)
        assert len(await client.list(LEASES, namespace)) == 1
        assert proxy.count("create", "configmaps") == 3
        for write in writes:
            write.cancel()


async def test_the_guard_stops_a_write_between_two_tries(proxied_client, proxy, namespace):
    def guard():
        if proxy.calls:
            raise ApiError(0, "NotLeader", "")

    proxied_client.write_guard = guard
    proxy.rule = first(1, Fault(refuse=429, retry_after=0))
    assert (
        await failure_of(proxied_client.create(CONFIG_MAPS, namespace, config_map("a")))
    ).reason == "NotLeader"
    assert len(proxy.calls) == 1
