import asyncio

from pytorchjob_operator.kube.workqueue import LONGEST_RETRY_SECONDS, WorkQueue
from tests.support.virtual_time import in_virtual_time, now


async def drain(queue):
    keys = []
    while queue.depth():
        keys.append(await queue.get())
        queue.done(keys[-1])
    return keys


@in_virtual_time
async def test_adds_merge_and_keep_their_order():
    queue = WorkQueue()
    for key in "abab":
        queue.add(key)
    assert await drain(queue) == ["a", "b"]


@in_virtual_time
async def test_a_key_added_while_held_waits_for_its_holder_and_runs_once_more():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    queue.add("a")
    queue.add("a")
    assert queue.depth() == 0
    queue.done("a")
    assert await drain(queue) == ["a"]


@in_virtual_time
async def test_a_change_overtakes_the_first_list():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, low_priority=True)
    queue.add("new")
    queue.add("c")
    queue.add("new", low_priority=True)
    assert await drain(queue) == ["new", "c", "a", "b"]


@in_virtual_time
async def test_the_first_list_is_not_starved():
    queue = WorkQueue()
    queue.add("old", low_priority=True)
    for number in range(100):
        queue.add(str(number))
    assert (await drain(queue)).index("old") == 9


@in_virtual_time
async def test_the_earliest_delayed_add_wins():
    queue = WorkQueue()
    for seconds in (30, 10, 20):
        queue.add_after("a", seconds)
    assert (await queue.get(), now()) == ("a", 10)
    queue.done("a")
    await asyncio.sleep(60)
    assert queue.depth() == 0


@in_virtual_time
async def test_a_failing_key_backs_off_to_a_limit_and_success_resets_it():
    queue = WorkQueue()

    async def delay_after_failure():
        failed_at = now()
        queue.done("a", failed=True)
        await queue.get()
        return now() - failed_at

    queue.add("a")
    await queue.get()
    delays = [await delay_after_failure() for _ in range(2000)]
    assert delays[:9] == sorted(delays[:9])
    assert 0.8 * LONGEST_RETRY_SECONDS <= delays[-1] <= max(delays) <= LONGEST_RETRY_SECONDS
    queue.done("a")
    queue.add("a")
    await queue.get()
    assert await delay_after_failure() < 0.1


@in_virtual_time
async def test_a_cancelled_worker_takes_no_key_with_it():
    queue = WorkQueue()
    first, second = (asyncio.create_task(queue.get()) for _ in range(2))
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert await second == "a"


@in_virtual_time
async def test_namespaces_take_turns():
    queue = WorkQueue()
    queue.add("c/1", low_priority=True)
    for key in ("a/1", "a/2", "a/3", "b/1", "b/2", "c/1"):
        queue.add(key)
    assert await drain(queue) == ["a/1", "b/1", "c/1", "a/2", "b/2", "a/3"]
