"""Inference in int8, and live streams, beside ONNX Runtime."""

import dataclasses
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from .harness import Bench, Job, Peers, summarise
from .peers import in_onnx_runtime, onnx_model, plans, session_for
from .shapes import SHAPES, SMALL_SHAPES, job_for

STEPS = 20


def quantised(model: bytes) -> bytes:
    """ONNX Runtime's dynamic int8, which leaves a GRU as it is."""
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        floats, bytes_ = Path(folder, "f32.onnx"), Path(folder, "int8.onnx")
        floats.write_bytes(model)
        quantize_dynamic(floats, bytes_)
        return bytes_.read_bytes()


def layers(bench: Bench) -> None:
    """Our int8 against our f32, and against ONNX Runtime in whichever precision is faster."""
    in_int8 = dataclasses.replace(bench, precision="int8")
    ratios = []
    for name in SHAPES | SMALL_SHAPES:
        job = job_for(name, train=False, shrink=bench.shrink)
        found = in_int8.our_f32(job)
        for way, plan in plans(job).items():
            for precision, model in ("f32", onnx_model(job)), ("int8", quantised(onnx_model(job))):
                run = partial(in_onnx_runtime, bench, job, plan, model)
                found["ONNX Runtime", f"{way}, {precision}"] = run
        race = in_int8.race(f"{name} in int8", job, found)
        ratios += [race.ratios] if name in SHAPES else []
    for library in ratios[0]:
        summarise(f"int8 on the seven shapes, {library}", [own[library] for own in ratios])


def step_in_onnx_runtime(bench: Bench, job: Job, threads: int) -> float:
    """The same batch at every step, with its states fed back. It need not gather any."""
    hidden, batch = job["hidden"], job["ready"]
    model = onnx_model(job | {"cell": "lstm", "inputs": hidden, "bidirectional": False}, True)
    session = session_for(quantised(model) if bench.precision == "int8" else model, threads)
    states = [f"{part}{layer}" for layer in range(job["layers"]) for part in "hc"]
    wanted = [f"next_{state}" for state in states]
    feed = {name: np.zeros((1, batch, hidden), np.float32) for name in states}
    feed["in0"] = np.random.default_rng(1).uniform(-1, 1, (1, batch, hidden)).astype(np.float32)

    def steps() -> None:
        for _ in range(STEPS):
            feed.update(zip(states, session.run(wanted, feed), strict=True))

    return bench.median(steps) / STEPS


def streams(bench: Bench) -> None:
    def runtime(own: Bench, job: Job) -> Peers:
        step = partial(step_in_onnx_runtime, own, job)
        return {("ONNX Runtime", f"on {n}"): partial(step, n) for n in {1, bench.threads}}

    many: Job = {
        "kind": "serving",
        "hidden": 256,
        "layers": 2,
        "joined": 64,
        "ready": 64,
        "alone": False,
    }
    one = many | {"hidden": 128, "layers": 1, "joined": 1, "ready": 1}
    for precision in "f32", "int8":
        own = dataclasses.replace(bench, precision=precision)
        others: Peers = {
            ("each alone", ""): partial(own.ours, many | {"alone": True}),
            ("64 of 16,000", ""): partial(own.ours, many | {"joined": 16_000}),
        }
        own.race(f"64 streams in {precision}", many, runtime(own, many) | others)
        own.race(f"one step of 128 in {precision}", one, runtime(own, one))
        # Nearly all of this is the cost of a call, in Python and in the runtime.
        own.race(
            f"one step of 1 in {precision}", one | {"hidden": 1}, runtime(own, one | {"hidden": 1})
        )
