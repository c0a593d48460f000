"""Contenders take turns, round after round, so that a drift in the machine's speed hits them alike."""

import statistics
import sys
import time

from hack.bench.stage import NAMESPACE
from hack.bench.wire import Watch

NOISY_CORES = 0.3


async def take_turns(stage, what, rounds, **contenders):
    """Each contender returns its seconds.

    The result is each one's median, its times under `samples`, and everyone's median CPU under `cpu`.
    """
    samples, used = {name: [] for name in contenders}, {name: [] for name in contenders}
    started, strangers = time.perf_counter(), stage.cpu_seconds_of_strangers()
    for _ in range(rounds):
        for name, contender in contenders.items():
            stage.cpu_used = {}
            samples[name].append(await contender())
            used[name].append(stage.cpu_used)
            await stage.wipe()
    for name, seconds in samples.items():
        print(f"  {what}, {name}: {', '.join(f'{s:.2f}' for s in seconds)} s", file=sys.stderr)
    cores = (stage.cpu_seconds_of_strangers() - strangers) / (time.perf_counter() - started)
    if cores > NOISY_CORES:
        print(
            f"  Other programs used {cores:.1f} cores meanwhile, so do not trust these times.",
            file=sys.stderr,
        )
    cpu = {
        name: {who: round(statistics.median(turn[who] for turn in turns), 2) for who in turns[0]}
        for name, turns in used.items()
    }
    medians = {name: statistics.median(seconds) for name, seconds in samples.items()}
    return medians | {"samples": samples, "cpu": cpu}


async def time_until_pods(stage, pods, action):
    """From the start of `action` until that many pods have been seen."""
    async with Watch(stage.world, "pods", NAMESPACE) as watch:
        with stage.counting_cpu():
            started = time.perf_counter()
            await action()
            return await watch.until(lambda: len(watch.objects) == pods) - started
