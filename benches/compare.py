"""Times packrnn beside its peers, in turns. From the project's root:

    python -m benches.compare            # builds what it needs, and runs every suite but `gpu`
    python -m benches.compare layers lm

Each line gives our time, and how many times as fast as each library at its best that is.
`gpu` first checks a GPU's results against the CPU's. It needs only PyTorch and the binary from
`cargo build --release --features cuda --example measure`, which it does not build.
"""

import argparse
import os
import subprocess
import sys

import torch

from . import costs, gpu, layers, models, ragged
from .harness import Bench

MEASURE = "target/release/examples/measure"
# Without these, glibc hands PyTorch's large buffers back to the system after every use.
PATIENT_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}

SUITES = {
    "layers": layers.layers,
    "threads": costs.threads,
    "regularisers": costs.regularisers,
    "vanishing": costs.vanishing,
    "memory": costs.memory,
    "ragged": ragged.ragged,
    "classifier": models.classifier,
    "lm": models.language_model,
    "awd-lstm": models.awd_lstm,
    "translator": models.translator,
    "gpu": gpu.gpu,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="*", help=", ".join(SUITES))
    parser.add_argument("--measure", help="our binary, if it is built already")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--precision",
        default="f32",
        choices=("f32", "tf32", "bf16"),
        help="ours, and on a GPU PyTorch's too",
    )
    parser.add_argument("--no-rust-peers", action="store_true", help="skip candle, burn and rten")
    parser.add_argument("--chart", metavar="FILE", help="draw `layers` as SVG, with matplotlib")
    parser.add_argument(
        "--rehearse", action="store_true", help="`gpu` on tiny sizes, with PyTorch on the CPU"
    )
    flags = parser.parse_args()
    if unknown := set(flags.suites) - SUITES.keys():
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    flags.suites = flags.suites or [suite for suite in SUITES if suite != "gpu"]
    return flags


def build(*arguments: str) -> None:
    subprocess.run(["cargo", "build", "--release", *arguments], check=True)


def main() -> None:
    flags = parse()
    if not PATIENT_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | PATIENT_ALLOCATOR)
    if not flags.measure and "gpu" not in flags.suites:
        build("--example", "measure")
    if "layers" in flags.suites and not flags.no_rust_peers:
        build("--manifest-path", "benches/peers/Cargo.toml")
    torch.set_num_threads(flags.threads)
    torch.set_flush_denormal(True)
    bench = Bench(
        flags.measure or MEASURE,
        flags.threads,
        flags.rounds,
        precision=flags.precision,
        shrink=16 if flags.rehearse else 1,
        rust_peers=not flags.no_rust_peers,
        chart=flags.chart,
    )
    for suite in flags.suites:
        torch.manual_seed(1)
        SUITES[suite](bench)


if __name__ == "__main__":
    main()
