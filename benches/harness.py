"""Timing both sides in turns."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Job = dict[str, Any]


@dataclass
class Bench:
    measure: str
    threads: int
    rounds: int
    device: str = "cpu"
    torch_device: str = "cpu"
    precision: str = "f32"
    # What widths and amounts of data are divided by, for a rehearsal.
    shrink: int = 1

    def ours(self, job: Job) -> float:
        request = {
            "threads": self.threads,
            "device": self.device,
            "precision": self.precision,
            "job": job,
        }
        done = subprocess.run(
            [self.measure], input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True
        )
        return float(done.stdout)

    def once(self, call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        if self.torch_device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def median(self, call: Callable[[], object]) -> float:
        """As on the Rust side: at least three calls and half a second, after one to warm up."""
        self.once(call)
        seconds: list[float] = []
        while len(seconds) < 3 or sum(seconds) < 0.5:
            seconds.append(self.once(call))
        return statistics.median(seconds)

    def race(self, label: str, job: Job, peers: dict[str, Callable[[], float]]) -> float:
        """Prints and returns how many times as fast as the fastest peer we are."""
        rounds = []
        for _ in range(self.rounds):
            theirs = {name: measure() for name, measure in peers.items()}
            time.sleep(0.2)  # The peers' threads spin for a while.
            rounds.append((theirs, self.ours(job)))
        best = min(peers, key=lambda name: statistics.median(theirs[name] for theirs, _ in rounds))
        ratio = statistics.median(theirs[best] / ours for theirs, ours in rounds)
        milliseconds = 1e3 * statistics.median(ours for _, ours in rounds)
        print(f"{label:36}{milliseconds:10.3f} ms {ratio:6.2f}x {best}", flush=True)
        return ratio


def summarise(label: str, ratios: list[float]) -> None:
    print(
        f"{label}: geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x"
    )
