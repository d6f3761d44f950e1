"""Tells a process that waits from one that computes."""

import time

_IDLE_SHARE = 0.05  # Of a core.


def stays_idle_for(seconds: float) -> bool:
    """Sleeps for that long, and returns whether the process stayed idle meanwhile."""
    started, cpu_s = time.monotonic(), time.process_time()
    time.sleep(seconds)
    return time.process_time() - cpu_s < _IDLE_SHARE * (time.monotonic() - started)
