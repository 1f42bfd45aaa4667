"""The recurrent layers."""

import math
import random
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from .harness import Bench, Job, summarise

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


def job_for(name: str, train: bool, shrink: int = 1) -> Job:
    cell, inputs, hidden, layers, directions, batch, median, deviation = SHAPES[name]
    rng = random.Random(1)
    lengths = [math.ceil(median * rng.lognormvariate(0, deviation) / shrink) for _ in range(batch)]
    sizes = {"inputs": inputs // shrink, "hidden": hidden // shrink, "layers": layers}
    return {
        "kind": "layer",
        "cell": cell,
        "bidirectional": directions == 2,
        "lengths": lengths,
        "train": train,
    } | sizes


def onnx_runtime(job: Job, threads: int) -> Callable[[Tensor, list[int]], object]:
    """The same sizes in ONNX Runtime. The weights' values do not change its speed."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    directions, hidden = 1 + job["bidirectional"], job["hidden"]
    sums = hidden * (4 if job["cell"] == "lstm" else 3)
    settings: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": ("forward", "bidirectional")[directions - 1],
    }
    settings |= {"linear_before_reset": 1} if job["cell"] == "gru" else {}
    nodes, weights = [], {}
    for layer in range(job["layers"]):
        if layer:
            weights["flat"] = torch.tensor([0, 0, directions * hidden])
            nodes.append(
                helper.make_node(
                    "Transpose", [f"out{layer - 1}"], [f"turned{layer}"], perm=[0, 2, 1, 3]
                )
            )
            nodes.append(helper.make_node("Reshape", [f"turned{layer}", "flat"], [f"in{layer}"]))
        shapes = (
            [sums, directions * hidden if layer else job["inputs"]],
            [sums, hidden],
            [2 * sums],
        )
        own = {
            f"{part}{layer}": 0.03 * torch.randn(directions, *shape)
            for part, shape in zip("WRB", shapes, strict=True)
        }
        nodes.append(
            helper.make_node(
                job["cell"].upper(), [f"in{layer}", *own, "lengths"], [f"out{layer}"], **settings
            )
        )
        weights |= own
    ends = (
        ("in0", TensorProto.FLOAT),
        ("lengths", TensorProto.INT32),
        (nodes[-1].output[0], TensorProto.FLOAT),
    )
    *inputs, output = (helper.make_tensor_value_info(name, kind, None) for name, kind in ends)
    constants = [numpy_helper.from_array(value.numpy(), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "layers", inputs, [output], constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x, lengths: session.run(
        None, {"in0": x.numpy(), "lengths": torch.tensor(lengths).int().numpy()}
    )


def peers(bench: Bench, job: Job) -> dict[str, Callable[[], float]]:
    """On a CPU also padded batches, whole or in four buckets, whose reverse direction reads padding."""
    train, lengths = job["train"], sorted(job["lengths"], reverse=True)
    place = {
        "device": bench.torch_device,
        "dtype": torch.bfloat16 if bench.precision == "bf16" else torch.float32,
    }
    kind = torch.nn.LSTM if job["cell"] == "lstm" else torch.nn.GRU
    network = kind(
        job["inputs"], job["hidden"], job["layers"], bidirectional=job["bidirectional"], **place
    )

    def padded(own: list[int]) -> Tensor:
        return torch.randn(own[0], len(own), job["inputs"]).to(network.get_parameter("bias_ih_l0"))

    def in_torch(batches: list[Any]) -> Callable[[], float]:
        def rows(batch: object) -> Tensor:
            return batch if isinstance(batch, Tensor) else batch[0]  # type: ignore[index]

        leaves = [rows(batch).requires_grad_(train) for batch in batches] + [*network.parameters()]
        seeds = [torch.randn_like(rows(network(batch)[0])) for batch in batches]

        def call() -> None:
            with torch.inference_mode(not train):
                outputs = [rows(network(batch)[0]) for batch in batches]
            if train:
                torch.autograd.grad(outputs, leaves, seeds)

        return partial(bench.median, call)

    found = {"PyTorch packed": in_torch([pack_padded_sequence(padded(lengths), lengths)])}
    if bench.device != "cpu":
        return found
    for name, size in {"padded": len(lengths), "bucketed": math.ceil(len(lengths) / 4)}.items():
        if name == "bucketed" and lengths[0] == lengths[-1]:
            continue
        parts = [lengths[start : start + size] for start in range(0, len(lengths), size)]
        found[f"PyTorch {name}"] = in_torch([padded(part) for part in parts])
        if not train:
            run, feeds = onnx_runtime(job, bench.threads), [(padded(part), part) for part in parts]
            found[f"ONNX Runtime {name}"] = partial(
                bench.median, partial(lambda r, f: [r(*x) for x in f], run, feeds)
            )
    return found


def layers(bench: Bench) -> None:
    for mode in ("inference", "training"):
        jobs = {name: job_for(name, mode == "training", bench.shrink) for name in SHAPES}
        summarise(
            mode,
            [bench.race(f"{name} {mode}", job, peers(bench, job)) for name, job in jobs.items()],
        )


def regularisers(bench: Bench) -> None:
    for name in ("nmt-encoder", "lm-medium"):
        job = job_for(name, True)
        for option in ("locked_dropout", "weight_dropout", "state_dropout", "zoneout"):
            ratios = [
                bench.ours(job | {"option": option}) / bench.ours(job) for _ in range(bench.rounds)
            ]
            print(f"{name:12} {option:15} {statistics.median(ratios) - 1:+.1%}", flush=True)


def check(bench: Bench) -> None:
    """Values and all gradients on the device against the CPU's, and dropout."""
    kinds: list[tuple[str, str | None]] = [
        (cell, None) for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    ]
    options = ("projection", "unbiased", "weight_dropout", "locked_dropout", "dropout")
    kinds += [("lstm", option) for option in options]
    shapes = ((2, True, [7, 0, 19, 3, 7]), (1, False, [1, 1]), (3, False, [12]))
    errors = {}
    for cell, option in kinds:
        for layers, both, lengths in shapes if option is None else shapes[:1]:
            sizes = {
                "inputs": 10,
                "hidden": 24,
                "layers": layers,
                "bidirectional": both,
                "lengths": lengths,
            }
            job = {"kind": "check", "cell": cell, "option": option, "train": True} | sizes
            errors[f"{cell} {option} {lengths}"] = bench.ours(job)
    # A ReLU that rounding moves across zero changes its gradient outright.
    rounded = bench.precision != "f32"
    judged = {name: error for name, error in errors.items() if not (rounded and "relu" in name)}
    print(
        f"{len(judged)} checks in {bench.precision}: worst relative error {max(judged.values()):.1e}",
        flush=True,
    )
    wrong = {name: error for name, error in judged.items() if error > (3e-2 if rounded else 1e-4)}
    if wrong:
        raise SystemExit(f"wrong results: {wrong}")
