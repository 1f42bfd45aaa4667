"""Compiles the GPU's kernels with NVIDIA's compilers, which need no GPU.

    python .ci/kernels.py --write    # after a change to src/cuda/kernels
    python .ci/kernels.py            # checks that the committed PTX is what the source gives

Both then assemble the PTX for every generation of GPU, and fail on a warning or a spill.
The compilers come from `pip install --no-deps -r .ci/nvidia.txt`.
"""

import ctypes
import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS = Path(__file__).parent.parent / "src/cuda/kernels"
PTX = KERNELS / "all.ptx"
HEADER = "// @generated from all.cu by `python .ci/kernels.py --write`. Do not edit.\n"
WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"
GENERATIONS = ("75", "80", "86", "89", "90", "100", "120")
# sm_50 is the oldest that cuDNN 9 runs on, so the kernels rule no GPU out.
OPTIONS = (b"--gpu-architecture=compute_50", b"--std=c++17", b"--device-as-default-execution-space")


def compile_to_ptx() -> str:
    # NVRTC looks for its builtins on the loader's path, unless they are open already.
    ctypes.CDLL(str(WHEELS / "cuda_nvrtc/lib/libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(str(WHEELS / "cuda_nvrtc/lib/libnvrtc.so.12"))
    program, source = ctypes.c_void_p(), (KERNELS / "all.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, None, None)
    options = (*OPTIONS, b"--include-path=" + bytes(KERNELS))
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )

    def text_of(part: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, text)
        return text.value.decode()

    if (log := text_of("ProgramLog")) or status:
        sys.exit(f"NVRTC gave status {status}:\n{log}")
    return HEADER + text_of("PTX")


def forbidden_instructions(ptx: str) -> Iterator[str]:
    for kernel in ptx.split(".visible .entry ")[1:]:
        name = kernel.partition("(")[0]
        if ".f64" in kernel and not name.endswith("_in_f64"):
            yield f"{name} computes in f64, which is slow on most GPUs; is a literal missing its f?"
        if re.search(r"\b(atom|red)\.", kernel):
            yield f"{name} has an atomic, whose order differs from run to run"


def assemble(generation: str) -> list[str]:
    """What is wrong with the PTX for one generation."""
    ptxas = str(WHEELS / "cu13/bin/ptxas")
    command = [ptxas, f"-arch=sm_{generation}", "-v", "-o", os.devnull, str(PTX)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode or "warning" in run.stderr:
        return [f"sm_{generation}: {run.stderr}"]
    uses = re.findall(r"Function properties for (\w+)\s+(.*)", run.stderr)
    registers = max(map(int, re.findall(r"Used (\d+) registers", run.stderr)))
    print(f"sm_{generation}: {len(uses)} kernels, with at most {registers} registers")
    clean = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    return [f"sm_{generation}: {name} has {use}" for name, use in uses if use != clean]


def main() -> int:
    ptx = compile_to_ptx()
    if "--write" in sys.argv:
        PTX.write_text(ptx)
    faults = list(forbidden_instructions(ptx))
    if PTX.read_text() != ptx:
        faults.append("all.ptx is not what its source gives; run `python .ci/kernels.py --write`")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults += [fault for own in pool.map(assemble, GENERATIONS) for fault in own]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
