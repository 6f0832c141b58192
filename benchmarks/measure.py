"""Timing and memory, measured the same way for us and for the peers."""

import platform
import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import torch


def interleaved(contenders, seconds=1.0, least=3, settle=0.0):
    """The median time of each contender. They take turns, since a machine's speed drifts.

    `settle` lets one library's threads stop spinning before another's start.
    """
    times = {name: [] for name in contenders}
    for work in contenders.values():
        work()
    deadline, rounds = time.perf_counter() + seconds, 0
    while rounds < least or time.perf_counter() < deadline:
        rounds += 1
        for name, work in contenders.items():
            if settle:
                time.sleep(settle)
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: median(values) for name, values in times.items()}


def extra_bytes(work):
    """How far `work` raises this process's resident memory at its peak. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    work()
    return _status("VmHWM") - before


def in_new_process(function, *arguments):
    """A process reuses memory that it once had, which would let one case speed up the next."""
    context = get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.peers"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *arguments).result()


def machine(device="cpu"):
    if torch.device(device).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    return f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
