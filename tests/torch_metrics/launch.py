"""Real gloo ranks on the loopback interface. They are forked from one process, which imports for all."""

import importlib
import multiprocessing
import os
import subprocess
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path

#: Less than the ranks' own timeout, so that a hang cannot pass for an error.
SECONDS = 200


def launch(play, ranks, folder):
    """Run ``play(rank, folder)``, a function of a module, on every rank. Returns what they printed."""
    command = [sys.executable, "-m", __name__, play.__module__, play.__name__, str(ranks), str(folder)]
    root = Path(__file__).parents[2]
    return subprocess.run(
        command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def _rank(play, rank, ranks, folder):
    import torch.distributed as dist

    warnings.simplefilter("ignore")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    address = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", address, timedelta(seconds=SECONDS + 60), world_size=ranks, rank=rank)
    play(rank, folder)


if __name__ == "__main__":
    play, ranks = getattr(importlib.import_module(sys.argv[1]), sys.argv[2]), int(sys.argv[3])
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    processes = [
        context.Process(target=_rank, args=(play, n, ranks, Path(sys.argv[4]))) for n in range(ranks)
    ]
    for process in processes:
        process.start()
    deadline = time.monotonic() + SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
    for process in processes:
        process.kill()
