"""Timing whole processes, start-up included."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
HEARTLINE = [sys.executable, "-P", "-m", "heartline"]
FIRST_RELEASE = HERE.parent / "examples" / "studies" / "first_release.toml"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float


def measure(command: list[str | Path], has_children: bool = False, **settings: str) -> Cost:
    """With children, memory is the peak of the sum over all the processes, sampled five times a second."""
    with tempfile.TemporaryFile() as log:
        start, peak = time.perf_counter(), 0
        # An installed package has its bytecode compiled, and so should a checkout.
        environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYTHONDONTWRITEBYTECODE": ""} | settings
        process = psutil.Popen(command, stdout=log, stderr=log, env=environment)
        while not (ended := os.wait4(process.pid, os.WNOHANG if has_children else 0))[0]:
            family = {child.pid for child in (process, *process.children(recursive=True))}
            found = [each.info["memory_info"] for each in psutil.process_iter(["memory_info"]) if each.pid in family]
            peak = max(peak, sum(memory.rss for memory in found if memory))
            time.sleep(0.2)
        seconds, usage = time.perf_counter() - start, ended[2]
        log.seek(0)
        said = log.read().decode()
    if ended[1] and "The gate refused" not in said:  # a refusal still ends a whole run
        sys.exit(f"{command} failed:\n{said[-2000:]}")
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(peak, largest) / 2**20)
