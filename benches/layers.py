"""The recurrent layers beside their peers and the ceiling."""

import dataclasses
import os
import statistics

import torch

from .harness import OUR_F32, Bench, Race, summarise
from .peers import AUTOCAST, peers
from .shapes import SHAPES, SMALL_SHAPES, job_for, operations


def layers(bench: Bench) -> None:
    print(f"The f32 ceiling is {bench.ceiling() / 1e9:.0f} GFLOP/s.")
    results: dict[str, dict[str, Race]] = {"inference": {}, "training": {}}
    for mode, races in results.items():
        for name in SHAPES:
            job = job_for(name, mode == "training", bench.shrink)
            others = peers(bench, job) | bench.our_f32(job)
            races[name] = bench.race(f"{name} {mode}", job, others, operations(job))
        ratios = [race.ratios for race in races.values()]
        for library in ratios[0]:
            summarise(f"{mode}, {library}", [own[library] for own in ratios])
        nearest = [min(own[name] for name in own.keys() - {AUTOCAST, OUR_F32}) for own in ratios]
        summarise(f"{mode}, the fastest peer", nearest)
        shares = [race.share for name, race in races.items() if race.share and name != "one-stream"]
        if shares:
            mean, lowest = statistics.mean(shares), min(shares)
            print(f"{mode} of batches: {mean:.0%} of the ceiling, lowest {lowest:.0%}")
    if bench.chart:
        from .chart import draw

        draw(results, bench.chart)


def small(bench: Bench) -> None:
    """Large batches in small layers, and single streams."""
    for mode in ("inference", "training"):
        for name in SMALL_SHAPES:
            job = job_for(name, mode == "training", bench.shrink)
            bench.race(f"{name} {mode}", job, peers(bench, job), operations(job))


def cores(bench: Bench) -> None:
    """Three of the shapes on 1, 2, 4 and so on up to all the cores that this process may use."""
    most = len(os.sched_getaffinity(0))
    counts = [1 << power for power in range(most.bit_length()) if 1 << power < most] + [most]
    for threads in counts:
        torch.set_num_threads(threads)
        own = dataclasses.replace(bench, threads=threads)
        for name in ("nmt-encoder", "tagger", "lm-medium"):
            for mode in ("inference", "training"):
                job = job_for(name, mode == "training", bench.shrink)
                own.race(f"{name} {mode} on {threads}", job, peers(own, job))
    torch.set_num_threads(bench.threads)
