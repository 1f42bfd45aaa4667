"""The networks and batches that the recurrent layers are timed on."""

import math
import random
from statistics import NormalDist

from .harness import Job

# The cell, inputs, hidden units, layers, directions, batch, and the lengths' median and log-deviation.
SHAPES = {
    "nmt-encoder": ("lstm", 256, 256, 2, 2, 64, 13, 0.35),
    "nmt-gru": ("gru", 256, 512, 1, 2, 64, 20, 0.5),
    "tagger": ("lstm", 100, 128, 1, 2, 32, 20, 0.55),
    "documents": ("gru", 128, 128, 1, 2, 32, 170, 0.7),
    "lm-small": ("lstm", 200, 200, 2, 1, 20, 20, 0.0),
    "lm-medium": ("lstm", 650, 650, 2, 1, 20, 35, 0.0),
    "one-stream": ("lstm", 40, 256, 3, 1, 1, 160, 0.0),
}
SMALL_SHAPES = {
    "spelling": ("lstm", 32, 64, 1, 2, 500, 4, 0.55),
    "sensors": ("gru", 9, 36, 2, 1, 256, 24, 0.3),
    "wake-word": ("gru", 40, 96, 3, 1, 1, 120, 0.0),
    "vocoder": ("gru", 80, 448, 1, 1, 1, 80, 0.0),
}


def job_for(name: str, train: bool, shrink: int = 1) -> Job:
    shape = (SHAPES | SMALL_SHAPES)[name]
    cell, inputs, hidden, layers, directions, batch, median, deviation = shape
    spread = [NormalDist().inv_cdf((index + 0.5) / batch) for index in range(batch)]
    lengths = [max(1, round(median * math.exp(deviation * z) / shrink)) for z in spread]
    random.Random(1).shuffle(lengths)
    sizes = {"inputs": inputs // shrink, "hidden": hidden // shrink, "layers": layers}
    return {
        "kind": "layer",
        "cell": cell,
        "bidirectional": directions == 2,
        "lengths": lengths,
        "train": train,
    } | sizes


def operations(job: Job) -> int:
    """The multiplications and additions in the matrix products of real tokens."""
    directions, hidden = 1 + job["bidirectional"], job["hidden"]
    depth = job["inputs"] + (job["layers"] - 1) * directions * hidden + job["layers"] * hidden
    weights = directions * (4 if job["cell"] == "lstm" else 3) * hidden * depth
    return 2 * weights * sum(job["lengths"]) * (3 if job["train"] else 1)
