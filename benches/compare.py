"""Times packrnn beside its peers, in turns. From the project's root:

    python -m benches.compare            # builds what it needs, and runs the CPU's suites
    python -m benches.compare layers lm
    python -m benches.compare python     # the Python package, which must be installed
    python -m benches.compare bf16       # on a CPU that has it

Each line gives our time, and how many times as fast as each library at its best that is.
`python -m benches.gpu` runs the GPU's suites, and `cores`.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable

import torch

from . import costs, layers, models, on_gpu, ragged, serving, toolbox
from .harness import Bench

MEASURE = "target/release/examples/measure"
# Without these, glibc hands PyTorch's large buffers back to the system after every use.
PATIENT_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}

USUAL_SUITES: dict[str, Callable[[Bench], object]] = {
    "layers": layers.layers,
    "small": layers.small,
    "int8": serving.layers,
    "streams": serving.streams,
    "threads": costs.threads,
    "regularisers": costs.regularisers,
    "norms-and-resets": costs.norms_and_resets,
    "vanishing": costs.vanishing,
    "memory": costs.memory,
    "ragged": ragged.ragged,
    "toolbox": toolbox.toolbox,
    "long": toolbox.long_sequences,
    "classifier": models.classifier,
    "lm": models.language_model,
    "awd-lstm": models.awd_lstm,
    "translator": models.translator,
}


def python_package(bench: Bench) -> None:
    # Only this suite needs the package to be installed.
    from . import drop_in

    drop_in.layers(dataclasses.replace(bench, rust_peers=False))
    drop_in.single_steps(bench)
    drop_in.whole_models(bench)
    drop_in.packing(bench)


def bf16(bench: Bench) -> None:
    """It needs a CPU with AVX-512's bf16 extension."""
    own = dataclasses.replace(bench, precision="bf16", rust_peers=False, chart=None)
    layers.layers(own)
    models.language_model(own)
    models.translator(own)


SUITES = USUAL_SUITES | {
    "bf16": bf16,
    "python": python_package,
    "cores": layers.cores,
    "gpu-layers": on_gpu.layers,
    "gpu-models": on_gpu.whole_models,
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
        "--rehearse", action="store_true", help="tiny sizes, with PyTorch on the CPU"
    )
    flags = parser.parse_args()
    if unknown := set(flags.suites) - SUITES.keys():
        parser.error(f"no suite {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    flags.suites = flags.suites or list(USUAL_SUITES)
    return flags


def build(*arguments: str) -> None:
    subprocess.run(["cargo", "build", "--release", *arguments], check=True)


def main() -> None:
    flags = parse()
    if not PATIENT_ALLOCATOR.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | PATIENT_ALLOCATOR)
    if not flags.measure and flags.suites != ["python"]:
        build("--example", "measure", "--features", "cuda")
    if {"layers", "small", "cores"} & set(flags.suites) and not flags.no_rust_peers:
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
        print(f"== {suite}", flush=True)
        torch.manual_seed(1)
        SUITES[suite](bench)


if __name__ == "__main__":
    main()
