import itertools

import pytest

from pytorchjob_operator.kube import client as client_module
from pytorchjob_operator.kube import informer as informer_module
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.find_credentials import find_credentials
from pytorchjob_operator.kube.informer import Informer
from pytorchjob_operator.kube.resources import Resource
from tests.support.objects import CONFIG_MAPS, config_map, grant
from tests.support.proxy import Fault
from tests.support.waiting import until


@pytest.fixture
def inform(proxied_client, namespace, background):
    """Runs an informer that caches each ConfigMap's `v`, and lists its changes in `.changes`."""

    def start(client=proxied_client, resource=CONFIG_MAPS, **options):
        changes = []
        informer = Informer(
            client,
            resource,
            namespace=namespace,
            transform=lambda raw: raw["data"]["v"],
            on_change=lambda key, *change: changes.append((key.split("/")[1], *change)),
            **options,
        )
        informer.changes = changes
        informer.task = background(informer.run())
        return informer

    return start


def restarts(client, cause):
    return client.metrics.watch_restarts.labels("configmaps", cause).collect()[0].samples[0].value


async def test_it_reports_the_first_list_and_then_each_change(inform, api, namespace):
    api.create(config_map("a", v="1"), namespace)
    informer = inform()
    await informer.wait_synced()
    api.create(config_map("b", v="2"), namespace)
    api.patch("configmaps", "a", namespace, {"data": {"v": "3"}})
    api.delete("configmaps", "b", namespace)
    await until(lambda: len(informer.changes) == 4)
    assert informer.changes == [
        ("a", None, "1", True),
        ("b", None, "2", False),
        ("a", "1", "3", False),
        ("b", "2", None, False),
    ]
    assert informer.get(f"{namespace}/a") == "3"


async def test_an_object_that_loses_the_label_is_gone(inform, api, namespace):
    api.create(config_map("ours", {"ours": "yes"}, v="1"), namespace)
    api.create(config_map("theirs", v="2"), namespace)
    informer = inform(label_selector="ours=yes")
    await informer.wait_synced()
    assert list(informer.values()) == ["1"]
    api.patch("configmaps", "ours", namespace, {"metadata": {"labels": None}})
    await until(lambda: not informer.values())


def listed_versions(proxy):
    return [call.query.get("resourceVersion") for call in proxy.calls if call.verb == "list"]


async def test_what_is_usually_empty_is_listed_from_the_servers_cache_the_first_time(
    inform, proxy, api, namespace
):
    api.create(config_map("theirs", v="1"), namespace)
    informer = inform(label_selector="ours=yes", usually_empty=True)
    await informer.wait_synced()
    api.create(config_map("ours", {"ours": "yes"}, v="2"), namespace)
    await until(lambda: informer.changes == [("ours", None, "2", False)])
    assert listed_versions(proxy) == ["0"]

    proxy.rule = lambda call: Fault(refuse=410) if call.verb == "watch" else None
    proxy.cut_watches()
    await until(lambda: len(listed_versions(proxy)) > 2)
    assert listed_versions(proxy).count("0") == 1


@pytest.mark.parametrize("page_bytes", [client_module.PAGE_BYTES, 100])
async def test_what_is_usually_empty_but_not_here_gets_a_current_list(
    inform, proxy, api, namespace, monkeypatch, page_bytes
):
    monkeypatch.setattr(client_module, "PAGE_BYTES", page_bytes)
    watcher = inform(label_selector="ours=yes")
    await watcher.wait_synced()
    api.create(config_map("ours", {"ours": "yes"}, v="1"), namespace)
    await until(lambda: watcher.changes)  # So the server's cache has it.
    proxy.calls.clear()

    informer = inform(label_selector="ours=yes", usually_empty=True)
    await informer.wait_synced()
    assert informer.changes == [("ours", None, "1", True)]
    assert listed_versions(proxy)[:2] == ["0", None]


async def test_a_cut_watch_resumes_without_listing_again(inform, proxy, api, namespace):
    informer = inform()
    await until(lambda: proxy.open_watches)
    proxy.silence_watches()
    api.create(config_map("missed", v="1"), namespace)
    proxy.cut_watches()
    await until(lambda: informer.changes == [("missed", None, "1", False)])
    assert proxy.count("list", "configmaps") == 1


async def test_a_half_open_watch_is_replaced(inform, proxied_client, proxy, api, namespace, monkeypatch):
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(client_module, "WATCH_SLACK_SECONDS", 0.5)
    informer = inform()
    await until(lambda: proxy.open_watches)
    proxy.silence_watches()
    api.create(config_map("missed", v="1"), namespace)
    await until(lambda: informer.changes and restarts(proxied_client, "silent"))
    assert proxy.count("list", "configmaps") == 1


async def test_bookmarks_keep_a_quiet_watch_current(inform, proxy, api, namespace, monkeypatch):
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", (4, 4))
    informer = inform(label_selector="ours=yes")
    # The server sends no bookmark for a change that it has replayed to a watch which began after it.
    await until(lambda: proxy.open_watches)
    version = api.create(config_map("theirs"), namespace)["metadata"]["resourceVersion"]
    await until(lambda: int(informer.version) >= int(version))
    assert informer.changes == []


async def test_after_a_410_it_lists_again_and_derives_what_it_missed(inform, proxy, api, namespace):
    for name in ("same", "edited", "deleted"):
        api.create(config_map(name, v="1"), namespace)
    informer = inform()
    await until(lambda: proxy.open_watches)
    proxy.silence_watches()
    api.patch("configmaps", "edited", namespace, {"data": {"v": "2"}})
    api.delete("configmaps", "deleted", namespace)
    api.create(config_map("new", v="3"), namespace)
    proxy.rule = lambda call: Fault(refuse=410) if call.verb == "watch" else None
    proxy.cut_watches()
    await until(lambda: len(informer.changes) > 3)
    assert sorted(informer.changes[3:]) == [
        ("deleted", "1", None, False),
        ("edited", "1", "2", False),
        ("new", None, "3", False),
    ]


async def test_an_expired_page_begins_the_list_again(inform, proxy, api, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 1)
    api.create(config_map("a", v="1"), namespace)
    api.create(config_map("b", v="2"), namespace)
    later_pages = itertools.count()

    def expire_once(call):
        if "continue" in call.query and next(later_pages) == 0:
            api.delete("configmaps", "a", namespace)
            return Fault(refuse=410)
        return None

    proxy.rule = expire_once
    informer = inform()
    await informer.wait_synced()
    assert informer.changes == [("b", None, "2", True)]


async def test_an_optional_kind_that_is_not_installed_counts_as_synced(inform):
    informer = inform(resource=Resource("example.com/v1", "widgets"), optional=True)
    await informer.wait_synced()
    assert not informer.available
    assert "404" in informer.error


async def test_a_right_that_is_granted_later_is_picked_up(inform, apiserver, api, namespace):
    api.create(config_map("a", v="1"), namespace)
    kubeconfig = apiserver.kubeconfig(apiserver.service_account_token(namespace, "reader"))
    async with Client(find_credentials(str(kubeconfig))) as client:
        became = []
        optional = inform(client, optional=True, on_availability=lambda: became.append(optional.available))
        required = inform(client)
        await until(lambda: optional.synced and "forbidden" in required.error)
        assert (optional.available, required.synced) == (False, False)
        grant(api, namespace, "reader", ["configmaps"], ["list", "watch"])
        await until(lambda: optional.values() and required.values())
        assert became == [True]
        optional.task.cancel()
        required.task.cancel()
