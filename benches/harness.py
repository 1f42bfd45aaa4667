"""Timing both sides in turns."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

Job = dict[str, Any]
# For each library and way of using it, a call that measures its seconds.
Peers = dict[tuple[str, str], Callable[[], float]]

# A way that is this many times as slow as its library's best is dropped after the first round.
HOPELESS = 1.5
OUR_F32 = "our f32"


def ask(program: str, request: Job, environment: Mapping[str, str] | None = None) -> float:
    """The figure that one of the two Rust programs prints."""
    text = json.dumps(request)
    return float(subprocess.check_output([program], input=text, text=True, env=environment))


@dataclass
class Race:
    # How many times as fast as each library we are.
    ratios: dict[str, float]
    seconds: float
    # Our operations a second over the ceiling's, if the operations were counted.
    share: float | None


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
    rust_peers: bool = True
    chart: str | None = None

    @property
    def is_rehearsal(self) -> bool:
        return self.shrink > 1

    def ours(self, job: Job) -> float:
        settings = {"threads": self.threads, "device": self.device, "precision": self.precision}
        return ask(self.measure, settings | {"job": job})

    def our_f32(self, job: Job) -> Peers:
        """On a CPU, our own f32 as a peer of any other precision."""
        if self.precision == "f32" or self.device != "cpu":
            return {}
        return {(OUR_F32, ""): partial(replace(self, precision="f32").ours, job)}

    def ceiling(self) -> float:
        return self.ours({"kind": "ceiling"})

    def once(self, call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        if self.torch_device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def median(self, call: Callable[[], object]) -> float:
        """As `measure/clock.rs`."""
        self.once(call)
        seconds: list[float] = []
        while sum(seconds) < (2 if len(seconds) < 3 else 0.5):
            seconds.append(self.once(call))
        return statistics.median(seconds)

    def over_rounds(self, measure: Callable[[], float]) -> float:
        return statistics.median(measure() for _ in range(self.rounds))

    def race(
        self, label: str, job: Job | Callable[[], float], peers: Peers, operations: int = 0
    ) -> Race:
        """Prints and returns how many times as fast we are as each library at its best.

        `job` is one for our binary, or a call that measures our seconds.
        """
        ratios: dict[tuple[str, str], list[float]] = {peer: [] for peer in peers}
        ours, shares = [], []

        def best(library: str) -> float:
            return min(
                statistics.median(own) for (name, _), own in ratios.items() if name == library
            )

        for _ in range(self.rounds):
            theirs = {}
            for peer in reversed(ratios):
                theirs[peer] = peers[peer]()
                time.sleep(0.1)  # Its threads spin for a while.
            # Load from outside can only lower a ceiling, so the higher of two is the truer.
            before = self.ceiling() if operations else 0
            ours.append(job() if callable(job) else self.ours(job))
            if operations:
                shares.append(operations / ours[-1] / max(before, self.ceiling()))
            for peer, own in ratios.items():
                own.append(theirs[peer] / ours[-1])
            ratios = {
                peer: own
                for peer, own in ratios.items()
                if statistics.median(own) < HOPELESS * best(peer[0])
            }
        share = statistics.median(shares) if shares else None
        race = Race({name: best(name) for name, _ in peers}, statistics.median(ours), share)
        columns = [f"{name} {ratio:.2f}x" for name, ratio in race.ratios.items()]
        columns += [f"{share:.0%} of the ceiling"] if share else []
        print(f"{label:32}{1e3 * race.seconds:10.4g} ms  {', '.join(columns)}", flush=True)
        return race


def summarise(label: str, ratios: list[float]) -> None:
    mean = statistics.geometric_mean(ratios)
    print(f"{label}: geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x", flush=True)
