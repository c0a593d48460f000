"""In a file of its own, so that it runs beside the other tests: it takes minutes."""

from e2e.support.cluster import wait_for
from e2e.support.troubles import Trouble, wait_for_diagnosis


def test_a_slow_rank_is_named_until_it_recovers(namespace):
    namespace.prepare_training()
    job = Trouble("slow", 1).submit(namespace)
    slow = wait_for_diagnosis(job, "Straggler")
    assert (slow["rank"], slow["pod"], slow["node"]) == (1, "job-worker-0", job.nodes()["worker-0"])
    job.execute("worker-0", "touch /tmp/recovered")
    wait_for(lambda: "diagnosis" not in job.status())
