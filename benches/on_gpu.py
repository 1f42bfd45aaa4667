"""Layers and whole models on a GPU, beside PyTorch on the same card and in the same precision."""

import dataclasses
import traceback
from collections.abc import Callable
from functools import partial

import torch

from . import models
from .harness import Bench, Race
from .peers import peers
from .shapes import SHAPES, job_for

# Each race, and how many times as fast as PyTorch we mean to be in it.
Targets = list[tuple[Callable[[], Race], float]]


def on_gpu(bench: Bench) -> Bench:
    torch.backends.cudnn.allow_tf32 = bench.precision == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = bench.precision == "tf32"
    torch_device = "cpu" if bench.is_rehearsal else "cuda"
    card = "the CPU" if bench.is_rehearsal else torch.cuda.get_device_name()
    print(f"PyTorch {torch.__version__} on {card}, in {bench.precision}", flush=True)
    return dataclasses.replace(bench, device="cuda", torch_device=torch_device)


def run_all(bench: Bench, targets: Targets) -> None:
    """Runs every race, and then fails if one broke or missed its target."""
    faults = 0
    for race, target in targets:
        try:
            ratio = race().ratios["PyTorch"]
        except Exception:  # noqa: BLE001 - the other races still have their worth
            traceback.print_exc()
            faults += 1
            continue
        if ratio < target and not bench.is_rehearsal:
            print(f"  MISSES its target of {target}x", flush=True)
            faults += 1
    if faults:
        raise SystemExit(f"{faults} of {len(targets)} broke or missed their targets")


def layers(bench: Bench) -> None:
    bench = on_gpu(bench)
    targets: Targets = []
    for mode in ("inference", "training"):
        jobs = {name: job_for(name, mode == "training", bench.shrink) for name in SHAPES}
        width = models.LARGE // bench.shrink
        jobs["lm-large"] = jobs["lm-medium"] | {"inputs": width, "hidden": width}
        for name, job in jobs.items():
            targets.append((partial(bench.race, f"{name} {mode}", job, peers(bench, job)), 1.0))
    run_all(bench, targets)


def whole_models(bench: Bench) -> None:
    bench = on_gpu(bench)
    lm, translator = partial(models.language_model, bench), partial(models.translator, bench)
    run_all(
        bench,
        [
            (lm, 1.5),
            (translator, 2.5),
            (partial(lm, "tied-small", large=True), 1.0),
            (partial(translator, large=True), 1.0),
            (partial(lm, "tied-small"), 1.5),
            (partial(models.awd_lstm, bench), 1.0),
            (partial(lm, train=False), 1.0),
            (partial(translator, train=False), 1.0),
            (partial(lm, "tied-small", large=True, train=False), 1.0),
            (partial(translator, large=True, train=False), 1.0),
        ],
    )
