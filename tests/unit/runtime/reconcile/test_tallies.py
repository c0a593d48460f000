import asyncio

import pytest

from pytorchjob_operator.kube.workqueue import WorkQueue
from pytorchjob_operator.runtime.reconcile.tallies import Tallies
from tests.support.virtual_time import in_virtual_time, now


@in_virtual_time
async def test_a_tally_waits_a_second_after_the_last_write():
    assert Tallies(WorkQueue()).wait_for("a", now() - 0.25) == pytest.approx(0.75)


@in_virtual_time
async def test_tallies_give_way_to_a_rush_and_follow_it_one_by_one():
    queue, began = WorkQueue(), now()
    tallies = Tallies(queue)
    tallies.note_rush()
    assert [tallies.wait_for(key, began) for key in ("a", "deleted", "b")] == pytest.approx([30] * 3)
    tallies.forget("deleted")
    await asyncio.sleep(1.5)
    tallies.note_rush()

    woken = [(await queue.get(), round(now() - began, 2)) for _ in range(2)]
    assert woken == [("a", 3.5), ("b", 3.51)]
    assert tallies.wait_for("a", began) < 0


@in_virtual_time
async def test_a_rush_that_never_ends_holds_a_tally_for_30_seconds():
    tallies = Tallies(WorkQueue())
    tallies.note_rush()
    assert tallies.wait_for("a", now() - 30) <= 0
