"""How long a stall is known to the cluster before the job's status says so."""

import json
import time

from e2e.support.cluster import PATIENCE
from e2e.support.jobs import Namespace
from tests.support.waiting import wait_for


def delay(cluster, stall):
    """Both moments are seen by one loop that polls every 50 ms, since Kubernetes' stamps have 1 s steps."""
    with Namespace(cluster) as namespace:
        job, asked = stall.provoke(namespace)
        known = None if stall.evidence else asked

        def diagnosed():
            nonlocal known
            shown = job.status().get("diagnosis", {}).get("reason") == stall.reason
            if known is None and stall.evidence in _what_the_cluster_knows(job):
                known = time.monotonic()
            return shown and known is not None

        wait_for(diagnosed, f"the diagnosis {stall.reason}", PATIENCE, interval=0.05)
        return time.monotonic() - known


def _what_the_cluster_knows(job):
    events = job.api.list("events", job.namespace.name, fields="involvedObject.kind=Pod")
    return json.dumps([[pod["status"] for pod in job.pods().values()], [event["reason"] for event in events]])
