"""The failure on record is the first cause, with its rank and its line."""

from pathlib import Path

import pytest

from tests.support.local_job import place_of

SCRIPT = Path(__file__).with_name("workload.py")


def failure_in_one_pod(start, *words):
    return start("torchrun", SCRIPT, *words, pods=1, processes=2).failure()


def test_an_exit_has_its_rank_its_line_and_what_it_printed(start):
    failure = failure_in_one_pod(start, "odd_rank", "exit")
    first, _, rest = failure["message"].partition("\n")
    assert (failure["rank"], place_of(SCRIPT, "exit") in first) == (1, True)
    assert "giving up: the loss is nan" in rest


def test_an_exit_that_no_hook_sees_has_its_rank(start):
    failure = failure_in_one_pod(start, "odd_rank", "system_exit")
    assert (failure["rank"], "SystemExit: 3" in failure["message"]) == (1, True)


def test_an_exception_that_is_caught_for_an_exit_is_the_cause(start):
    failure = failure_in_one_pod(start, "caught", "raise")
    assert (failure["rank"], "KeyError: 'lr'" in failure["message"]) == (1, True)
    assert place_of(SCRIPT, "raise") in failure["message"]


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_process_that_the_script_has_started_has_its_rank(start, how):
    failure = start("python", SCRIPT, how, "raise", pods=1).failure()
    assert (failure["rank"], place_of(SCRIPT, "raise") in failure["message"]) == (1, True)


def test_a_traceback_keeps_its_indentation(start):
    message = start("python", SCRIPT, "odd_rank", "raise").failure()["message"]
    assert ':     raise KeyError("lr")' in message


@pytest.mark.parametrize(("fault", "reason"), [("hang", "Hung"), ("exit", "Exited")])
def test_the_odd_one_out_is_named(start, fault, reason):
    """At the default time to report a hang, so by the other ranks' failures alone."""
    job = start(
        "python", SCRIPT.with_name("odd_rank.py"), fault, pods=3, options={"hang-report-seconds": 120}
    )
    failure = job.failure()
    assert (failure["reason"], failure["pod"]) == (reason, "train-worker-0"), failure["message"]


def test_a_barrier_that_another_rank_never_called(start):
    failure = start("python", SCRIPT, "extra_barrier").failure()
    assert (failure["pod"], failure["reason"]) == ("train-worker-0", "Exited")
    assert "Rank 0 was in barrier at " in failure["message"]
    assert (
        place_of(SCRIPT, "extra_barrier") in failure["message"],
        "number of steps" in failure["message"],
    ) == (True, False)


def test_a_loader_worker_that_was_killed_blames_no_line(start):
    first = start("python", SCRIPT, "worker_killed").failure()["message"].partition("\n")[0]
    assert ("DataLoader worker" in first, "workload.py" in first, "memory" in first.lower()) == (
        True,
        False,
        True,
    )


def test_an_error_that_came_while_another_was_handled_shows_both(start):
    message = start("python", SCRIPT, "odd_rank", "full_disk").failure()["message"]
    assert "unexpected pos" in message.partition("\n")[0]
    assert "It came while handling: RuntimeError" in message


def test_a_dead_thread_is_told_with_the_error_that_follows_it(start):
    failure = start("python", SCRIPT, "thread_dies", env={"PATIENCE": 2}).failure()
    assert (failure["rank"], "threads died of JSONDecodeError" in failure["message"]) == (1, True)
