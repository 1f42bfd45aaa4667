"""The hardware check of the cuDNN path."""

import dataclasses

import torch

from . import layers, models
from .harness import Bench


def gpu(bench: Bench) -> None:
    rehearsal = bench.shrink > 1
    bench = dataclasses.replace(
        bench, device="cuda", torch_device="cpu" if rehearsal else "cuda", rounds=1
    )
    for precision in ("f32", "tf32", "bf16"):
        check(dataclasses.replace(bench, precision=precision))
    torch.backends.cudnn.allow_tf32 = bench.precision == "tf32"
    for suite in (layers.layers, models.language_model, models.translator):
        suite(bench)


def check(bench: Bench) -> None:
    """Values and all gradients on the device against the CPU's, and dropout."""
    kinds: list[tuple[str, str | None]] = [
        (cell, None) for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    ]
    options = ("projection", "unbiased", "weight_dropout", "locked_dropout", "dropout")
    kinds += [("lstm", option) for option in options]
    shapes = ((2, True, [7, 0, 19, 3, 7]), (1, False, [1, 1]), (3, False, [12]))
    errors = {}
    for cell, option in kinds:
        for depth, both, lengths in shapes if option is None else shapes[:1]:
            sizes = {
                "inputs": 10,
                "hidden": 24,
                "layers": depth,
                "bidirectional": both,
                "lengths": lengths,
            }
            job = {"kind": "check", "cell": cell, "option": option, "train": True} | sizes
            errors[f"{cell} {option} {lengths}"] = bench.ours(job)
    # A ReLU that rounding moves across zero changes its gradient outright.
    rounded = bench.precision != "f32"
    judged = {name: error for name, error in errors.items() if not (rounded and "relu" in name)}
    print(
        f"{len(judged)} checks in {bench.precision}: worst relative error {max(judged.values()):.1e}",
        flush=True,
    )
    wrong = {name: error for name, error in judged.items() if error > (3e-2 if rounded else 1e-4)}
    if wrong:
        raise SystemExit(f"wrong results: {wrong}")
