"""The jobs that have no status yet, known at once, while the list of all jobs may take many seconds."""

import logging

from pytorchjob_operator.kube.cache import Cache
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.runtime.watch.stored_job import JOBS, StoredJob, read_job

log = logging.getLogger(__name__)

# We always write the first. Kubeflow's operator wrote only the second.
_SELECTOR = "status.observedGeneration=,status.startTime="
_WATCH_SECONDS = 600


class NewJobs(Cache[StoredJob]):
    """It may be out of date, and stays empty where the CRD has no `selectableFields`."""

    def __init__(self, client: Client, namespace: str | None, field_selector: str | None) -> None:
        super().__init__(read_job, None)
        self._client = client
        self._scope = JOBS, namespace, None, ",".join(filter(None, (_SELECTOR, field_selector)))

    async def run(self) -> None:
        # From version 0, the server begins with what its own cache holds, and reads nothing from etcd.
        # With bookmarks too, it would refuse if its etcd is old.
        watch = self._client.watch(*self._scope, since="0", seconds=_WATCH_SECONDS, bookmarks=False)
        try:
            async with watch as events:
                async for event in events:
                    self.apply(event)
        except ApiError as error:
            log.debug("New jobs must wait for the list of all jobs: %s", error)
        finally:
            self.replace({}, initial=False)
