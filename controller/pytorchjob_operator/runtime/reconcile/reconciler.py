"""One pass over one job: observe, decide, write the status, apply the rest."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CollectorRegistry

from pytorchjob_operator.api.names import API_VERSION, KIND, Json
from pytorchjob_operator.api.parse import parse_job
from pytorchjob_operator.api.settings import Settings
from pytorchjob_operator.kube.client import Client
from pytorchjob_operator.kube.errors import ApiError
from pytorchjob_operator.kube.events import ObjectReference, Recorder
from pytorchjob_operator.kube.expectations import Expectations
from pytorchjob_operator.kube.informer import Informer
from pytorchjob_operator.kube.workqueue import WorkQueue
from pytorchjob_operator.policy.decide import decide
from pytorchjob_operator.policy.plan import Event, Plan
from pytorchjob_operator.runtime.metrics.jobs import JobMetrics
from pytorchjob_operator.runtime.probes.job_probes import JobProbes
from pytorchjob_operator.runtime.reconcile.applier import Applier
from pytorchjob_operator.runtime.reconcile.retries import Retries
from pytorchjob_operator.runtime.watch.observer import Observer
from pytorchjob_operator.runtime.watch.stored_job import JOBS

log = logging.getLogger(__name__)

TALLY_INTERVAL_SECONDS = 1.0
# A job's status costs the API server as much as three pods, so in a rush the tallies give way.
CONGESTED_TALLY_INTERVAL_SECONDS = 30.0
# A job may take this share of the event loop for deciding. Changes that come meanwhile merge into one pass.
DECIDING_SHARE = 0.1
WRONG_CRD = (
    "The installed PyTorchJob CRD would drop the operator's record of this job, so its pods are left alone."
    " Install the chart's CRD."
)


@dataclass(slots=True)
class JobMemory:
    """What is worth remembering between passes, and costs nothing to lose."""

    job_uid: str
    probes: JobProbes
    status_written_at: float = 0
    next_pass_at: float = 0
    create_retries: Retries = field(default_factory=Retries)
    change_retries: Retries = field(default_factory=Retries)
    # As in the attempt's record, when the creates were last tried.
    omitted: object = None
    # The agent's ConfigMap, while the job's pods are being made. It may have been deleted by the next time.
    config_map: str = ""


class Reconciler:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        queue: WorkQueue,
        recorder: Recorder,
        registry: CollectorRegistry,
    ) -> None:
        self._settings = settings
        self._client = client
        self._queue = queue
        self._recorder = recorder
        self._observer = Observer(settings, client, queue, JobMetrics(registry))
        self._expectations = Expectations()
        self._memories: dict[str, JobMemory] = {}
        self.informers: list[Informer[Any]] = self._observer.informers

    async def wait_synced(self) -> None:
        await asyncio.gather(*(informer.wait_synced() for informer in self.informers))

    def cancel_probes(self) -> None:
        for memory in self._memories.values():
            memory.probes.cancel()

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds after which the job should be looked at again, even if nothing changes."""
        cached = self._observer.job(key)
        if cached is None:
            self._forget(key)
            self._expectations.forget(key)
            return None
        if self._expectations.pending(key):
            return 1.0
        memory = self._memories.get(key)
        if memory is None or memory.job_uid != cached.uid:
            self._forget(key)
            memory = self._memories[key] = JobMemory(
                cached.uid, JobProbes(self._client, key, self._queue.add)
            )
        began = time.monotonic()
        if began < memory.next_pass_at:
            return memory.next_pass_at - began

        stored = cached.decode()
        status = stored.get("status") or {}
        job = parse_job(stored, self._settings.job_defaults)
        self._retry_at_once_if_changed(key, memory, job.generation, status)
        observed = self._observer.observe(key, cached, status)
        observed.refusal, observed.change_refusal = (
            memory.create_retries.refusal,
            memory.change_retries.refusal,
        )
        observed.answers = memory.probes.answers
        plan = decide(job, status, observed, self._settings, time.time())
        cost = time.monotonic() - began
        memory.next_pass_at = began + cost / DECIDING_SHARE if cost > 0.002 else 0

        waits = await self._carry_out(key, stored, plan, memory)
        if plan.look_again_at is not None:
            waits.append(plan.look_again_at - time.time())
        if cached.is_finished and memory.probes.is_idle:
            self._forget(key)
        return max(0.0, min(waits)) if waits else None

    def _forget(self, key: str) -> None:
        if memory := self._memories.pop(key, None):
            memory.probes.cancel()

    def _retry_at_once_if_changed(self, key: str, memory: JobMemory, generation: int, status: Json) -> None:
        """After an edit, after an addition of ours was dropped, or once the last run has let go of a name."""
        refusal, omitted = memory.create_retries.refusal, (status.get("attempt") or {}).get("omitted")
        is_free = (
            refusal is not None
            and refusal.by_earlier_run
            and not self._observer.watches(key)
            .showing(refusal.kind)
            .get(f"{key.partition('/')[0]}/{refusal.name}")
        )
        if is_free or (generation, omitted) != (memory.create_retries.generation, memory.omitted):
            memory.create_retries, memory.omitted = Retries(generation), omitted

    async def _carry_out(self, key: str, stored: Json, plan: Plan, memory: JobMemory) -> list[float]:
        waits = []
        if plan.status is not None:
            congested = self._client.slots.congested
            interval = CONGESTED_TALLY_INTERVAL_SECONDS if congested else TALLY_INTERVAL_SECONDS
            early_by = memory.status_written_at + interval - time.monotonic()
            if plan.status_can_wait and early_by > 0:
                waits.append(min(early_by, 3 * TALLY_INTERVAL_SECONDS))
            elif await self._write_status(key, stored, plan.status):
                memory.status_written_at = time.monotonic()
                self._record(stored, plan.events)
            else:
                return [1.0]
        # Before the writes, so that one that keeps failing cannot hide a stall.
        memory.probes.follow(plan.requests)
        if not plan.deletes and not plan.patches:
            memory.change_retries = Retries()
        if not plan.creates:
            memory.create_retries, memory.config_map = Retries(memory.create_retries.generation), ""
        elif (early_by := memory.create_retries.not_before - time.monotonic()) > 0:
            waits.append(early_by)
            plan.creates = []
        if plan.deletes or plan.patches or plan.creates:
            waits.append(await self._write_children(key, stored, plan, memory))
        return waits

    async def _write_status(self, key: str, stored: Json, status: Json) -> bool:
        """False if the job has changed meanwhile, so that the plan was made from an old view."""
        self._observer.claim_port(key, status)
        metadata = {
            name: stored["metadata"][name] for name in ("name", "namespace", "uid", "resourceVersion")
        }
        # The status subresource ignores the spec, so it is not sent.
        body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        request = self._client.replace_status(JOBS, body, lane=key)
        try:
            await self._expectations.track(key, self._observer.watches(key).jobs, key, request)
        except ApiError as error:
            if error.status in (404, 409):
                return False
            if "unknown field" in error.message:
                self._record(stored, [Event("Warning", "WrongCRD", WRONG_CRD)])
            raise
        return True

    async def _write_children(self, key: str, stored: Json, plan: Plan, memory: JobMemory) -> float:
        applier = Applier(self._client, self._expectations, self._observer.watches(key), key, memory.job_uid)
        applier.config_map = memory.config_map
        await applier.apply(plan)
        memory.config_map = applier.config_map
        self._record(stored, applier.events)
        memory.change_retries.note(applier.change_refusal, applier.change_doubt, time.monotonic())
        if plan.creates:
            memory.create_retries.note(applier.refusal, applier.doubt, time.monotonic())
            if memory.create_retries.refusal:
                return 0
        if applier.error:
            raise applier.error
        # The writes will wake the job when they show. This covers one that changed nothing.
        return 1.0

    def _record(self, stored: Json, events: Iterable[Event]) -> None:
        metadata = stored["metadata"]
        subject = ObjectReference(API_VERSION, KIND, metadata["namespace"], metadata["name"], metadata["uid"])
        for event in events:
            level = logging.DEBUG if event.reason.startswith("Successful") else logging.INFO
            log.log(
                level,
                event.message,
                extra={"job": f"{subject.namespace}/{subject.name}", "reason": event.reason},
            )
            self._recorder.record(subject, event.severity, event.reason, event.message)
