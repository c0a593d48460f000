"""Writes a job's status, and knows whether the installed CRD can hold it."""

import logging

from pytorchjob_operator.api.names import API_VERSION, KIND, Json
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.runtime.watch.stored_job import JOBS

log = logging.getLogger(__name__)


class StatusWriter:
    def __init__(self, client: Client) -> None:
        # The jobs whose record the CRD would drop, as Kubeflow's does.
        self.refused_keys: set[str] = set()
        self._client = client
        self._has_warned = False

    async def write(self, key: str, stored: Json, status: Json) -> Json:
        """Under the CRD of an earlier release, a status is stored without the fields that it lacks."""
        metadata = {
            name: stored["metadata"][name] for name in ("name", "namespace", "uid", "resourceVersion")
        }
        # The status subresource ignores the spec, so it is not sent.
        body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        try:
            reply = await self._client.replace_status(JOBS, body, lane=key)
        except ApiError as error:
            if "unknown field" not in error.message:
                raise
            if '"status.attempt"' in error.message:
                self.refused_keys.add(key)
                raise
            if not self._has_warned:
                self._has_warned = True
                log.warning("The installed CRD is older than the operator, so upgrade it: %s", error)
            reply = await self._client.replace_status(JOBS, body, lane=key, strict=False)
        self.refused_keys.discard(key)
        return reply
