"""Lets brand-new jobs begin while the pods of thousands of other jobs are still being listed.

We write a job's status before anything else, so a job without one has no pods of ours, and the caches
that are still empty are right about it. That holds for one pass; the next waits for the caches.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator

from pytorchjob_operator.api.job import Job
from pytorchjob_operator.api.names import QUEUE_LABEL, Role, pod_name
from pytorchjob_operator.api.parse import parse_job
from pytorchjob_operator.api.settings import Settings
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.resources import PODS
from pytorchjob_operator.render.admission import admission_for
from pytorchjob_operator.runtime.reconcile.reconciler import Reconciler
from pytorchjob_operator.runtime.watch.stored_job import JOBS, StoredJob

log = logging.getLogger(__name__)

LOOK_EVERY_SECONDS = 0.1
# Listing thousands of pods keeps a small API server busy for seconds, so jobs that are waiting go first.
LONGEST_LEAD_SECONDS = 1
# Beyond this many at once, the writes would only slow the lists down. No one namespace gets them all.
MOST_JOBS, MOST_JOBS_OF_A_NAMESPACE = 32, 4


class HeadStart:
    def __init__(self, settings: Settings, client: Client, reconciler: Reconciler) -> None:
        self._settings = settings
        self._client = client
        self._reconciler = reconciler
        self._passes: dict[str, asyncio.Task[None]] = {}
        # What a first pass needs. The other informers should wait their turn, to leave it the server.
        needed = [JOBS.plural, *([admission.plural] if (admission := admission_for(settings)) else ())]
        self.informers = [informer for informer in reconciler.informers if informer.resource.plural in needed]
        self.others_turn = asyncio.Event()

    async def run(self) -> None:
        for informer in self.informers:
            await informer.wait_tried()
        async with asyncio.TaskGroup() as passes:
            self._begin_new_jobs(passes)
            if self._passes:
                await asyncio.wait(self._passes.values(), timeout=LONGEST_LEAD_SECONDS)
            self.others_turn.set()
            await asyncio.sleep(LOOK_EVERY_SECONDS)
            while not self._reconciler.is_synced:
                self._begin_new_jobs(passes)
                await asyncio.sleep(LOOK_EVERY_SECONDS)

    async def reconcile(self, key: str) -> float | None:
        """For the workers: a job's passes never overlap."""
        if first_pass := self._passes.pop(key, None):
            await first_pass
        return await self._reconciler.reconcile(key)

    def _begin_new_jobs(self, passes: asyncio.TaskGroup) -> None:
        busy = Counter(key.partition("/")[0] for key, task in self._passes.items() if not task.done())
        for key, cached in self._new_jobs():
            if key in self._passes or busy[cached.namespace] >= MOST_JOBS_OF_A_NAMESPACE:
                continue
            if busy.total() < MOST_JOBS:
                busy[cached.namespace] += 1
                self._passes[key] = passes.create_task(self._first_pass(key, cached))

    def _new_jobs(self) -> Iterator[tuple[str, StoredJob]]:
        for informer in self.informers:
            if informer.resource == JOBS:
                yield from ((key, cached) for key, cached in informer.items() if cached.state is None)

    async def _first_pass(self, key: str, cached: StoredJob) -> None:
        try:
            job = parse_job(cached.decode(), self._settings.job_defaults)
            # Which host ports are free depends on other jobs' pods, and a queued job on the Workloads.
            if job.host_network or QUEUE_LABEL in job.labels or await self._has_pods(job):
                return
            # The lookups took time, and the job that was checked must be the one that is acted on.
            if any(informer.get(key) is cached for informer in self.informers):
                await self._reconciler.reconcile(key, is_head_start=True)
        except Exception as error:
            # The job is in the queue too, and its worker will report whatever is wrong.
            log.debug("No head start: %s", error, extra={"job": key})

    async def _has_pods(self, job: Job) -> bool:
        """Kubeflow's operator makes pods first and writes the status after."""
        for role in Role:
            try:
                await self._client.get(PODS, job.namespace, pod_name(job.name, role, 0))
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                return True
        return False
