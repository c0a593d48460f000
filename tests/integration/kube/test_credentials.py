import json
import sys

import pytest

from pytorchjob_operator.kube import credentials as credentials_module
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.credentials import CredentialsError
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.find_credentials import find_credentials
from pytorchjob_operator.kube.resources import PODS


@pytest.fixture
def service_account(apiserver, tmp_path, monkeypatch):
    """What the kubelet gives a pod, but for the token."""
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(apiserver.port))
    monkeypatch.setattr("pytorchjob_operator.kube.find_credentials.SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "ca.crt").symlink_to(apiserver.ca_file)
    (tmp_path / "namespace").write_text("operators")
    return tmp_path


async def pods_seen_with(credentials, namespace):
    async with Client(credentials) as client:
        return await client.list(PODS, namespace)


async def test_in_a_pod_a_refused_token_is_read_again(apiserver, service_account, namespace):
    (service_account / "token").write_text("expired")
    credentials = find_credentials()
    (service_account / "token").write_text(apiserver.token)
    assert await pods_seen_with(credentials, namespace) == []
    assert credentials.namespace == "operators"


@pytest.mark.parametrize(
    ("host", "exempt", "url", "proxy"),
    [
        ("10.96.0.1", "10.96.0.0/12", "https://10.96.0.1:6443", None),
        ("10.96.0.1", "example.com", "https://10.96.0.1:6443", "http://127.0.0.1:1"),
        ("fd00::1", "fd00::/8", "https://[fd00::1]:6443", None),
    ],
)
def test_a_pod_finds_its_server_and_its_proxy(service_account, monkeypatch, host, exempt, url, proxy):
    (service_account / "token").write_text("token")
    variables = {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": "6443"}
    for name, value in (variables | {"https_proxy": "http://127.0.0.1:1", "no_proxy": exempt}).items():
        monkeypatch.setenv(name, value)
    server = find_credentials().server
    assert (server.url, server.proxy) == (url, proxy)


def test_a_pod_without_a_token_is_told_so(service_account):
    with pytest.raises(CredentialsError, match="mount its token"):
        find_credentials()


async def test_a_token_that_stays_bad_is_an_error(apiserver, namespace):
    with pytest.raises(ApiError, match="Unauthorized"):
        await pods_seen_with(find_credentials(str(apiserver.kubeconfig(token="bad"))), namespace)


async def test_a_credential_plugin_is_run_again_before_its_token_expires(apiserver, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials_module, "RECHECK_SECONDS", -1)
    version, output = "client.authentication.k8s.io/v1", tmp_path / "output"
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", f"print(open('{output}').read())"],
    }

    def issue(token):
        status = {"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
        output.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    issue("first")
    credentials = find_credentials(str(apiserver.kubeconfig(user={"exec": plugin})))
    assert await credentials.authorization() == "Bearer first"
    issue("second")
    assert await credentials.authorization() == "Bearer second"


async def test_a_server_that_the_kubeconfig_does_not_vouch_for_is_refused(apiserver, namespace):
    path = apiserver.kubeconfig()
    config = json.loads(path.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    path.write_text(json.dumps(config))
    with pytest.raises(ApiError, match="certificate verify failed"):
        await pods_seen_with(find_credentials(str(path)), namespace)


def test_the_namespace_is_the_contexts(apiserver):
    assert find_credentials(str(apiserver.kubeconfig(namespace="mine"))).namespace == "mine"


async def test_a_kubeconfig_that_impersonates_has_only_that_users_rights(apiserver):
    user = {
        "token": apiserver.token,
        "as": "nobody",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x/y": ["z"]},
    }
    async with Client(find_credentials(str(apiserver.kubeconfig(user=user)))) as client:
        with pytest.raises(ApiError, match='User "nobody" cannot list'):
            await client.list(PODS, "default")


def test_no_proxy_may_begin_with_a_star(apiserver, monkeypatch):
    kubeconfig = str(apiserver.kubeconfig(url="https://api.cluster.invalid"))
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    for exempt, proxy in (("*.cluster.invalid", None), ("*.other.invalid", "http://127.0.0.1:1")):
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, exempt)
        assert find_credentials(kubeconfig).server.proxy == proxy
