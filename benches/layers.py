"""The recurrent layers beside their peers and the ceiling."""

import statistics

from .harness import Bench, Race, summarise
from .peers import AUTOCAST, peers
from .shapes import SHAPES, job_for, operations


def layers(bench: Bench) -> None:
    on_cpu = bench.device == "cpu"
    if on_cpu:
        print(f"The f32 ceiling is {bench.ceiling() / 1e9:.0f} GFLOP/s.")
    results: dict[str, dict[str, Race]] = {"inference": {}, "training": {}}
    for mode, races in results.items():
        for name in SHAPES:
            job = job_for(name, mode == "training", bench.shrink)
            races[name] = bench.race(
                f"{name} {mode}", job, peers(bench, job), operations(job) if on_cpu else 0
            )
        ratios = [race.ratios for race in races.values()]
        for library in ratios[0]:
            summarise(f"{mode}, {library}", [own[library] for own in ratios])
        nearest = [min(own[name] for name in own.keys() - {AUTOCAST}) for own in ratios]
        summarise(f"{mode}, the fastest peer", nearest)
        shares = [race.share for name, race in races.items() if race.share and name != "one-stream"]
        if shares:
            mean, lowest = statistics.mean(shares), min(shares)
            print(f"{mode} of batches: {mean:.0%} of the ceiling, lowest {lowest:.0%}")
    if bench.chart:
        from .chart import draw

        draw(results, bench.chart)
