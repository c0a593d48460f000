"""Contenders take turns, round after round, so that a drift in the machine's speed hits them alike."""

import statistics
import sys
import time

from hack.bench.stage import NAMESPACE
from hack.bench.wire import Watch

NOISY_CORES = 0.3


async def take_turns(stage, what, rounds, **contenders):
    """Each contender returns its seconds. The result is each one's median, and its times under `samples`."""
    samples = {name: [] for name in contenders}
    started, strangers = time.perf_counter(), stage.cpu_seconds_of_strangers()
    for _ in range(rounds):
        for name, contender in contenders.items():
            samples[name].append(await contender())
            await stage.wipe()
    for name, seconds in samples.items():
        print(f"  {what}, {name}: {', '.join(f'{s:.2f}' for s in seconds)} s", file=sys.stderr)
    cores = (stage.cpu_seconds_of_strangers() - strangers) / (time.perf_counter() - started)
    if cores > NOISY_CORES:
        print(
            f"  Other programs used {cores:.1f} cores meanwhile, so do not trust these times.",
            file=sys.stderr,
        )
    return {name: statistics.median(seconds) for name, seconds in samples.items()} | {"samples": samples}


async def time_until_pods(stage, pods, action):
    """From the start of `action` until that many pods have been seen."""
    async with Watch(stage.world, "pods", NAMESPACE) as watch:
        started = time.perf_counter()
        await action()
        return await watch.until(lambda: len(watch.objects) == pods) - started
