"""Lets brand-new jobs begin while thousands of other jobs, and their pods, are still being listed.

We write a job's status before anything else, so a job without one has no pods of ours, and the caches
that are still empty are right about it. That write fails if our view of the job is out of date. All this
holds for one pass; the next waits for the caches.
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
from pytorchjob_operator.kube.resources import PODS, namespace_of
from pytorchjob_operator.runtime.reconcile.reconciler import Reconciler
from pytorchjob_operator.runtime.watch.stored_job import StoredJob
from pytorchjob_operator.runtime.watch.watches import Watches

log = logging.getLogger(__name__)

LOOK_EVERY_SECONDS = 0.05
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
        self.informers = [each for w in reconciler.all_watches for each in (w.jobs, w.admission) if each]
        self.others_turn = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watches in self._reconciler.all_watches:
                tasks.create_task(_watch_new_jobs_until_listed(watches))
            tasks.create_task(self._let_waiting_jobs_lead(tasks))
            while not self._reconciler.is_synced:
                self._begin_new_jobs(tasks)
                await asyncio.sleep(LOOK_EVERY_SECONDS)

    async def reconcile(self, key: str) -> float | None:
        """For the workers: a job's passes never overlap."""
        if first_pass := self._passes.pop(key, None):
            await first_pass
        return await self._reconciler.reconcile(key)

    async def _let_waiting_jobs_lead(self, tasks: asyncio.TaskGroup) -> None:
        for informer in self.informers:
            await informer.wait_tried()
        self._begin_new_jobs(tasks)
        if self._passes:
            await asyncio.wait(self._passes.values(), timeout=LONGEST_LEAD_SECONDS)
        self.others_turn.set()

    def _begin_new_jobs(self, tasks: asyncio.TaskGroup) -> None:
        busy = Counter(namespace_of(key) for key, task in self._passes.items() if not task.done())
        room = MOST_JOBS - busy.total()
        for key, cached in self._new_jobs():
            if room <= 0:
                return
            if key not in self._passes and busy[cached.namespace] < MOST_JOBS_OF_A_NAMESPACE:
                busy[cached.namespace] += 1
                room -= 1
                self._passes[key] = tasks.create_task(self._first_pass(key, cached))

    def _new_jobs(self) -> Iterator[tuple[str, StoredJob]]:
        for watches in self._reconciler.all_watches:
            if watches.admission is None or watches.admission.was_tried:
                known = watches.jobs if watches.jobs.synced else watches.new_jobs
                yield from ((key, cached) for key, cached in known.items() if cached.state is None)

    async def _first_pass(self, key: str, cached: StoredJob) -> None:
        try:
            job = parse_job(cached.decode(), self._settings.job_defaults)
            # Which host ports are free depends on other jobs' pods, and a queued job on the Workloads.
            if job.host_network or QUEUE_LABEL in job.labels:
                return
            if not any(await asyncio.gather(*(self._has_first_pod(job, role) for role in Role))):
                await self._reconciler.reconcile(key, new_job=cached)
        except Exception as error:
            # The job will be in the queue too, and its worker will report whatever is wrong.
            log.debug("No head start: %s", error, extra={"job": key})

    async def _has_first_pod(self, job: Job, role: Role) -> bool:
        """True unless known to be absent: Kubeflow's operator makes pods before it writes the status."""
        try:
            await self._client.get(PODS, job.namespace, pod_name(job.name, role, 0))
        except ApiError as error:
            return error.status != 404
        return True


async def _watch_new_jobs_until_listed(watches: Watches) -> None:
    async with asyncio.TaskGroup() as group:
        watch = group.create_task(watches.new_jobs.run())
        await watches.jobs.wait_tried()
        watch.cancel()
