"""What options, threads and long sequences cost packrnn, and the memory that a pass takes."""

import itertools
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from .harness import Bench, Job
from .peers import torch_network, torch_pass
from .shapes import SHAPES, job_for


def regularisers(bench: Bench) -> None:
    for name in ("nmt-encoder", "lm-medium"):
        job = job_for(name, True) | {"kind": "option"}
        for option in ("locked_dropout", "weight_dropout", "state_dropout", "zoneout"):
            extra = bench.over_rounds(partial(bench.ours, job | {"option": option})) - 1
            print(f"{name:12} {option:15} {extra:+.1%}", flush=True)


def norms_and_resets(bench: Bench) -> None:
    """Times over that of the plain cell."""
    for option, mode in itertools.product(("layer_norm", "resets"), ("inference", "training")):
        costs = {}
        for name in SHAPES:
            job = job_for(name, mode == "training") | {"kind": "option", "option": option}
            costs[name] = bench.over_rounds(partial(bench.ours, job))
        each = ", ".join(f"{name} {cost:.2f}" for name, cost in costs.items())
        mean = statistics.geometric_mean(costs.values())
        print(f"{option}, {mode}: geometric mean {mean:.2f}; {each}", flush=True)


def threads(bench: Bench) -> None:
    """Times over that on `--threads`, which should be the count of cores."""

    def one_round(job: Job) -> list[float]:
        pools = [{"kind": "threads", "threads": n, "layer": job} for n in (1, 4 * bench.threads)]
        alone = bench.ours(job)
        with ThreadPoolExecutor() as pool:
            both = max(pool.map(bench.ours, [job, job]))
        return [*map(bench.ours, pools), both / 2 / alone]

    print(f"{'':22}{'1 thread':>12}{f'{4 * bench.threads} threads':>12}{'2 runs / 2':>12}")
    for mode in ("inference", "training"):
        for name in SHAPES:
            rounds = [one_round(job_for(name, mode == "training")) for _ in range(bench.rounds)]
            medians = torch.tensor(rounds).median(0).values.tolist()
            print(f"{name + ' ' + mode:22}", *(f"{x:11.2f}" for x in medians), flush=True)


def vanishing(bench: Bench) -> None:
    for cell in ("lstm", "gru"):
        job = job_for("documents", True) | {"kind": "vanishing", "cell": cell}
        cost = bench.over_rounds(partial(bench.ours, job | {"lengths": [2000] * 8}))
        print(f"{cell}: backward through a vanishing gradient takes {cost:.2f}x the time")


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(field)[1].split()[0])


def torch_peak_bytes(bench: Bench, job: Job) -> int:
    """As `peak_bytes` in `measure/layers.rs`, once a tiny pass has set PyTorch up."""
    torch.set_num_threads(bench.threads)
    torch_pass(bench, job | {"lengths": [2, 1]}, torch_network(bench, job), None, False)()
    before = resident_bytes("RssAnon:")
    call = torch_pass(bench, job, torch_network(bench, job), None, False)
    for _ in range(3):
        call()
    return resident_bytes("VmHWM:") - resident_bytes("RssFile:") - before


def memory(bench: Bench) -> None:
    """The allocator's settings for speed would keep what PyTorch frees, so they are left out."""
    patient = {name: os.environ.pop(name) for name in [*os.environ] if name.startswith("MALLOC_")}
    for mode, layers in (("inference", 1), ("inference", 4), ("training", 1)):
        job: Job = job_for("documents", mode == "training") | {"layers": layers}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            theirs = fresh.submit(torch_peak_bytes, bench, job).result()
        ours, unit = bench.ours(job | {"kind": "memory"}), 4 * job["hidden"] * sum(job["lengths"])
        print(
            f"documents {mode}, {layers} deep: {ours / unit:.1f} H floats a token,"
            f" {ours / theirs:.2f} of PyTorch's {theirs / unit:.1f} H"
        )
    os.environ |= patient
