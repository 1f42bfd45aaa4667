"""Times packrnn beside its peers, in turns. From the project's root:

    cargo build --release --features cuda --example measure
    python -m benches.compare layers

Each line gives our time, how many times as fast as the fastest peer that is, and which peer it was.
`gpu` first checks a GPU's results against the CPU's, and needs only that binary and PyTorch.
"""

import argparse
import dataclasses
import os
import sys

import torch

from . import layers, models, ragged
from .harness import Bench

# Without these, glibc hands PyTorch's large buffers back to the system after every use.
PATIENT_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def gpu(bench: Bench) -> None:
    rehearsal = bench.shrink > 1
    bench = dataclasses.replace(
        bench, device="cuda", torch_device="cpu" if rehearsal else "cuda", rounds=1
    )
    for precision in ("f32", "tf32", "bf16"):
        layers.check(dataclasses.replace(bench, precision=precision))
    torch.backends.cudnn.allow_tf32 = bench.precision == "tf32"
    for suite in (layers.layers, models.language_model, models.translator):
        suite(bench)


SUITES = {
    "layers": layers.layers,
    "regularisers": layers.regularisers,
    "ragged": ragged.ragged,
    "classifier": models.classifier,
    "lm": models.language_model,
    "awd-lstm": models.awd_lstm,
    "translator": models.translator,
    "gpu": gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--measure", default="target/release/examples/measure", help="our binary")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--precision", default="f32", choices=("f32", "tf32", "bf16"), help="of a GPU's layers"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="`gpu` on tiny sizes, with PyTorch on the CPU"
    )
    flags = parser.parse_args()
    if not PATIENT_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | PATIENT_ALLOCATOR)
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    bench = Bench(
        flags.measure,
        flags.threads,
        flags.rounds,
        precision=flags.precision,
        shrink=16 if flags.rehearse else 1,
    )
    for suite in flags.suites:
        torch.manual_seed(1)
        SUITES[suite](bench)


if __name__ == "__main__":
    main()
