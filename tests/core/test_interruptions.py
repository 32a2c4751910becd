"""Threads, Ctrl-C and failed allocations all leave true counts."""

import gc
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streampr import PRAccumulator
from tests.core.generators import filled
from tests.support import ROOT


def test_threads_update_query_and_merge_one_accumulator(kernel):
    rng = np.random.default_rng(0)
    batches = [(np.arange(n) % 2, rng.normal(size=n)) for n in rng.choice([2, 300, 20_000, 280_000], 30)]
    shared = PRAccumulator(max_bins=1000)

    def work(index):
        if index % 5:
            shared.update(*batches[index])
        else:
            shared.merge(filled(*batches[index]))
        point = shared.at(-np.inf)
        return point.tp == point.fp and 0 < shared.average_precision() < 1

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(len(batches))))
    assert shared == filled(*map(np.concatenate, zip(*batches, strict=True)), max_bins=1000)


def test_small_updates_are_not_lost_while_another_thread_replaces_the_histogram(kernel):
    rng = np.random.default_rng(0)
    shared, other = PRAccumulator(max_bins=64), filled([1, 0], [0.2, 0.7])
    long = np.arange(300_000) % 2, rng.random(300_000).astype(">f8")

    def replace():
        for _ in range(15):
            shared.merge(other)
            shared.update(*long)
            summary = shared.summary()
            assert summary["n_positive"] + summary["n_negative"] >= 300_002

    interval, rows = sys.getswitchinterval(), 0
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            replacing = pool.submit(replace)
            while not replacing.done():
                shared.update(1, 0.5)
                shared.update(np.ones(3, int), np.full(3, 0.25))
                rows += 4
            replacing.result()
    finally:
        sys.setswitchinterval(interval)
    assert shared.at(-np.inf).tp == rows + 15 * 150_001


def repeated(accumulator, times):
    if not times:
        return PRAccumulator(max_bins=256, nan_policy="omit")
    half = repeated(accumulator, times // 2)
    return half + half + accumulator if times % 2 else half + half


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("size", [200, 50_000, 700_000])
def test_ctrl_c_leaves_a_batch_whole_or_absent(kernel, size):
    rng = np.random.default_rng(0)
    batch = np.arange(size) % 2, np.where(np.arange(size) == 0, np.nan, rng.random(size)), np.full(size, 2)
    one = filled(*batch, max_bins=256, nan_policy="omit")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a collector's callback, and JAX installs one
    try:
        for delay in rng.uniform(1e-4, 1e-2, 25):
            accumulator = PRAccumulator(max_bins=256, nan_policy="omit")
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(100_000):
                    accumulator.update(*batch)
            assert accumulator == repeated(one, accumulator.n_omitted)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        gc.enable()


FORKS = """
import os, signal, threading, time, numpy as np, streampr
labels, scores = np.arange(40_000) % 2, np.random.default_rng(0).random(40_000)
one, rolling = streampr.PRAccumulator(), streampr.RollingPRAccumulator(1000)
ranking = streampr.RankingAccumulator()
def feed(accumulator):
    while True:
        accumulator.update(labels, scores)
        time.sleep(1e-4)  # Python's locks are not fair: without a pause the fork could wait for a minute
for accumulator in (one, rolling, ranking, *(streampr.PRAccumulator() for _ in range(4))):
    accumulator.update(labels, scores)
    threading.Thread(target=feed, args=[accumulator], daemon=True).start()
for _ in range(5):
    if not os.fork():
        signal.alarm(20)
        ranking.update(labels, scores)
        os._exit(int(one.n_positive % 20_000 + one.n_negative % 20_000 + rolling.window().n_positive != 500))
    print(os.wait()[1], end="", flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_forked_during_an_update_has_whole_batches():
    run = subprocess.run([sys.executable, "-c", FORKS], cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert run.stdout == "00000", run.stderr


OUT_OF_MEMORY = """
import resource, numpy as np, streampr
rng = np.random.default_rng(0)
labels, scores = np.arange(200_000) % 2, rng.random(200_000)
accumulator, done = streampr.PRAccumulator(max_bins=None), 0
limits = resource.getrlimit(resource.RLIMIT_AS)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 40 * 2**20, limits[1]))
try:
    while done < 100:
        accumulator.update(labels, scores + done)
        done += 1
except MemoryError:
    resource.setrlimit(resource.RLIMIT_AS, limits)
expected = streampr.PRAccumulator(max_bins=None)
for shift in range(done):
    expected.update(labels, scores + shift)
print(0 < done < 100, accumulator == expected)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_running_out_of_memory_loses_no_counted_row(kernel, monkeypatch):
    monkeypatch.setenv("STREAMPR_KERNEL", kernel)
    run = subprocess.run([sys.executable, "-c", OUT_OF_MEMORY], cwd=ROOT, capture_output=True, text=True)
    assert run.stdout == "True True\n", run.stderr
