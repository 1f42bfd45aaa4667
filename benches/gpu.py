"""The hardware check: the GPU's tests, and its speed and the CPU's beside PyTorch.

    python -m benches.gpu --build    # anywhere with Rust: leaves two programs in target/gpu-check
    python -m benches.gpu            # on the GPU's machine, in a copy of the checkout with that folder

It ends within ten minutes. Each part is a process of its own, so one that fails or hangs does not
stop the others. `--rehearse` runs it on tiny sizes behind tests/stand-in, with PyTorch on the CPU.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path("target/gpu-check")
SUITE, MEASURE = str(FOLDER / "suite"), str(FOLDER / "measure")
TESTS = sorted(
    file.stem for file in Path("tests/suite/gpu").glob("*.rs") if "#[test]" in file.read_text()
)
SECONDS_IN_ALL = 570


@dataclass
class Part:
    name: str
    command: list[str]
    most_seconds: int


def build() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    command = ["cargo", "build", "--release", "--features", "cuda", "--message-format", "json"]
    output = subprocess.check_output([*command, "--test", "suite", "--example", "measure"])
    for message in map(json.loads, output.splitlines()):
        if message.get("executable") and (name := message["target"]["name"]) != "packrnn":
            subprocess.run(["strip", "-o", FOLDER / name, message["executable"]], check=True)


def parts(rehearse: bool) -> list[Part]:
    """The most important first, in case the time runs out."""
    compare = [sys.executable, "-m", "benches.compare", "--measure", MEASURE, "--rounds", "1"]
    compare += ["--no-rust-peers", *(["--rehearse"] if rehearse else [])]
    options = ["--ignored", "--test-threads", "1"]

    def timings(precision: str) -> list[Part]:
        return [
            Part(f"{suite} in {precision}", [*compare, suite, "--precision", precision], 100)
            for suite in ("gpu-models", "gpu-layers")
        ]

    return [
        Part("devices", [MEASURE, "survey"], 60),
        *(Part(f"tests of {name}", [SUITE, f"gpu::{name}::", *options], 60) for name in TESTS),
        *timings("tf32"),
        Part("the CPU's cores", [*compare, "cores"], 130),
        *timings("bf16"),
        *timings("f32"),
    ]


def run(part: Part, seconds: float) -> str:
    """What became of it."""
    if seconds <= 0:
        return "SKIPPED, for want of time"
    # packrnn finds the libraries of this Python's PyTorch there, if the system has none.
    folders = [sysconfig.get_path("purelib"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    with subprocess.Popen(part.command, env=environment, start_new_session=True) as process:
        try:
            return "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "TIMED OUT"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", help="run only the parts that have one in their name")
    parser.add_argument("--build", action="store_true", help="build the two programs, and stop")
    parser.add_argument("--rehearse", action="store_true")
    flags = parser.parse_args()
    if flags.build:
        build()
        return 0
    if not (Path(SUITE).exists() and Path(MEASURE).exists()):
        parser.error(f"{FOLDER} lacks the programs; make them with --build")
    chosen = [
        part for part in parts(flags.rehearse) if any(w in part.name for w in flags.words or [""])
    ]
    if not chosen:
        parser.error(f"no such part; choose from {', '.join(part.name for part in parts(False))}")

    deadline, results = time.monotonic() + SECONDS_IN_ALL, []
    for part in chosen:
        print(f"\n== {part.name}", flush=True)
        started = time.monotonic()
        result = run(part, min(part.most_seconds, deadline - started))
        results.append((part.name, result, time.monotonic() - started))
    print("\n== Summary")
    for name, result, seconds in results:
        print(f"{name:24}{seconds:5.0f} s  {result}")
    return 0 if all(result == "passed" for _, result, _ in results) else 1


if __name__ == "__main__":
    sys.exit(main())
