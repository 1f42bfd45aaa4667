"""Plants faults in copies of the kernels, one at a time, and fails unless the tests catch each.

python tests/stand-in/plant_faults.py FOLDER SUITE

FOLDER is what build.sh printed, and SUITE the binary of `cargo test --features cuda --test suite`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
KERNELS = HERE / "../../src/cuda/kernels"


@dataclass
class Fault:
    description: str
    file: str
    right: str
    wrong: str
    # The test that should catch it, in one order of threads at least, and what it should then say.
    test: str
    symptom: str


FAULTS = [
    Fault(
        "no barrier after a write to shared memory",
        "broadcast.cu",
        "of_threads[threadIdx.x] = sum;\n        __syncthreads();",
        "of_threads[threadIdx.x] = sum;",
        "general::broadcasting",
        "is NaN",
    ),
    Fault(
        "no barrier before shared memory is used again",
        "common.cuh",
        "    __syncthreads();\n    return all;",
        "    return all;",
        "general::reductions",
        "softmax",
    ),
    Fault(
        "a read of one element past the end",
        "attention.cu",
        "within_warp(0, a.cols)",
        "within_warp(0, a.cols + 1)",
        "ragged::attention",
        "out of bounds",
    ),
    Fault(
        "a shuffle that only some lanes reach",
        "sums.cu",
        "sum = across_warp(sum, Plus{});\n        if (lane() == 0) out",
        "if (lane() < x.cols) sum = across_warp(sum, Plus{});\n        if (lane() == 0) out",
        "general::reductions",
        "only some lanes",
    ),
    Fault(
        "a loop that takes only one grid's worth of work",
        "common.cuh",
        "count, Size(gridDim.x) * THREADS}",
        "count, count}",
        "general::element_wise",
        ": element 4096 is",
    ),
    Fault(
        "a gradient that passes zoneout twice",
        "phase.cuh",
        "return d - kept;",
        "return d;",
        "recurrence::options",
        "gradients",
    ),
]


def is_caught(fault: Fault, libraries: str, suite: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        sources = shutil.copytree(KERNELS, Path(folder, "kernels"))
        text = (sources / fault.file).read_text()
        if text.count(fault.right) != 1:
            sys.exit(f"{fault.file} no longer has just one place for {fault.description}")
        (sources / fault.file).write_text(text.replace(fault.right, fault.wrong))
        subprocess.run([HERE / "build-kernels.sh", sources, folder], check=True)
        for order in ("forward", "reversed"):
            variables = {"LD_LIBRARY_PATH": f"{folder}:{libraries}", "STAND_IN_ORDER": order}
            command = [suite, f"gpu::{fault.test}", "--ignored", "--test-threads", "1"]
            run = subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True, check=False
            )
            if run.returncode and fault.symptom in run.stdout + run.stderr:
                return True
    return False


def main() -> int:
    libraries, suite = sys.argv[1:]
    missed = 0
    for fault in FAULTS:
        caught = is_caught(fault, libraries, suite)
        print(f"{'Caught' if caught else 'MISSED'}: {fault.description}", flush=True)
        missed += not caught
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
