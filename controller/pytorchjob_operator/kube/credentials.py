"""Where the API server is and how to prove who we are, as the `kubernetes` package reads them."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kubernetes import client, config
from kubernetes.client import rest
from kubernetes.config import incluster_config, kube_config

from pytorchjob_operator.kube.clock import monotonic

log = logging.getLogger(__name__)

# Tokens are replaced minutes before they expire, and asking the package costs more than a request does.
RECHECK_SECONDS = 10
# So that a burst of refused requests reads the files, or runs the credential plugin, once.
RELOAD_SECONDS = 1


class CredentialsError(Exception):
    """One sentence for the user."""


class Credentials:
    """`load` fills a new Configuration; it is called again whenever the server refuses the present one."""

    def __init__(
        self, load: Callable[[Any], object], namespace: str, impersonation: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.namespace = namespace
        # As headers.
        self.impersonation = impersonation
        self._load = load
        self._lock = asyncio.Lock()
        self._checked_at = self._reloaded_at = float("-inf")
        self._reload()

    async def authorization(self) -> str | None:
        if monotonic() - self._checked_at > RECHECK_SECONDS:
            self._checked_at = monotonic()
            await self._in_thread(self._recheck)
        return self._authorization

    async def renew(self, refused: str | None) -> bool:
        """After a 401: whether there is now something else to try."""
        async with self._lock:
            if refused == self._authorization and monotonic() - self._reloaded_at > RELOAD_SECONDS:
                self._reloaded_at = monotonic()
                await self._in_thread(self._reload)
        return refused != self._authorization

    async def _in_thread(self, read: Callable[[], None]) -> None:
        try:
            await asyncio.to_thread(read)  # A credential plugin can take seconds.
        except Exception as error:
            log.warning("Cannot read the credentials again; keeping the old ones: %s", error)

    def _reload(self) -> None:
        configuration: Any = client.Configuration()
        self._load(configuration)
        self.tls = _tls_context(configuration)
        self.server: str = configuration.host
        self.server_name: str | None = configuration.tls_server_name
        # As for kubectl, *.example.com means .example.com.
        direct = rest.should_bypass_proxies(self.server, (configuration.no_proxy or "").replace("*.", "."))
        self.proxy: str | None = None if direct else configuration.proxy
        self._configuration = configuration
        self._recheck()

    def _recheck(self) -> None:
        header = self._configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        self._authorization: str | None = header.strip() if header else None


def find_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """The given kubeconfig, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    if not kubeconfig and incluster_config.SERVICE_HOST_ENV_NAME in os.environ:
        return _from_service_account()
    return _from_kubeconfig(kubeconfig or os.path.expanduser("~/.kube/config"), context)


def _from_service_account() -> Credentials:
    try:
        namespace = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
        return Credentials(config.load_incluster_config, namespace)
    except (config.ConfigException, OSError) as error:
        raise CredentialsError(
            f"Cannot read the pod's service account ({error}): mount its token, or give --kubeconfig."
        ) from error


def _from_kubeconfig(path: str, context: str | None) -> Credentials:
    if not any(os.path.exists(os.path.expanduser(part)) for part in path.split(os.pathsep)):
        raise CredentialsError(f"There is no kubeconfig at {path}: name one with --kubeconfig.")

    def load(configuration: Any) -> None:
        config.load_kube_config(path, context, configuration, persist_config=False)  # type: ignore[no-untyped-call]

    try:
        merged = kube_config.KubeConfigMerger(path).config  # type: ignore[no-untyped-call]
        chosen = merged["contexts"].get_with_name(context or merged["current-context"])
        users = merged.safe_get("users") and merged["users"].get_with_name(
            chosen["context"].safe_get("user"), safe=True
        )
        impersonation = _impersonation((users and users.safe_get("user")) or {})
        return Credentials(load, chosen["context"].safe_get("namespace") or "default", impersonation)
    except Exception as error:  # The package raises whatever a malformed file happens to cause.
        raise CredentialsError(f"Cannot use the kubeconfig {path}: {' '.join(str(error).split())}") from error


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    """The package ignores these keys, which would leave the user with more rights than were asked for."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _tls_context(configuration: Any) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses the CAs of many older clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif configuration.ssl_ca_cert:
        context.load_verify_locations(configuration.ssl_ca_cert)
    else:
        context.load_default_certs()
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context
