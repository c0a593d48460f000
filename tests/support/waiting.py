"""Tests wait for conditions, never for a length of time."""

import asyncio
import inspect
import time


def wait_for(probe, what=None, timeout=30, interval=None):
    """Return the first truthy result of `probe()`.

    A probe may also assert, or read a field that is not there yet: its last error then explains the time-out.
    Without an `interval`, a long wait probes less often, to leave the CPU to what it waits for.
    """
    began = time.monotonic()
    while True:
        result, complaint = _try(probe)
        if result:
            return result
        waited = time.monotonic() - began
        if waited > timeout:
            raise _timed_out(probe, what, timeout, result) from complaint
        time.sleep(interval or min(0.05 + waited / 10, 0.5))


async def until(probe, what=None, within=30, interval=0.01):
    """`wait_for` for tests whose subject runs on the same event loop."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + within
    while True:
        result, complaint = _try(probe)
        if result:
            return result
        if clock() > deadline:
            raise _timed_out(probe, what, within, result) from complaint
        await asyncio.sleep(interval)


def _try(probe):
    try:
        return probe(), None
    except (AssertionError, LookupError) as complaint:
        return None, complaint


def _timed_out(probe, what, seconds, result):
    what = what or inspect.getsource(probe).strip()
    return AssertionError(f"Waited {seconds} s for: {what}\nLast result: {result!r}")
