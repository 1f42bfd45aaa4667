"""The recurrent layers of other libraries. A peer is a library and its way to batch."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from .harness import Bench, Job, Peers, ask

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

RUST_PEERS = "benches/peers/target/release/packrnn-peers"
ONNX_FILE = Path("benches/peers/target/network.onnx")
AUTOCAST = "PyTorch bf16"

# The lengths in each of some padded batches, longest first.
Plan = list[list[int]]


def onnx_model(job: Job, takes_state: bool = False) -> bytes:
    """The same sizes in ONNX. The weights' values do not change its speed.

    An LSTM that `takes_state` has that in place of lengths, and gives the next state.
    """
    from onnx import TensorProto, helper, numpy_helper

    directions, hidden = 1 + job["bidirectional"], job["hidden"]
    sums = hidden * (4 if job["cell"] == "lstm" else 3)
    settings: dict[str, Any] = {
        "hidden_size": hidden,
        "direction": ("forward", "bidirectional")[directions - 1],
    }
    settings |= {"linear_before_reset": 1} if job["cell"] == "gru" else {}
    nodes, weights, states = [], {}, []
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
        state = [f"h{layer}", f"c{layer}"] if takes_state else []
        takes = [f"in{layer}", *own, "" if takes_state else "lengths", *state]
        gives = [f"out{layer}", *(f"next_{part}" for part in state)]
        nodes.append(helper.make_node(job["cell"].upper(), takes, gives, **settings))
        states += state
        weights |= own
    floats = partial(helper.make_tensor_value_info, elem_type=TensorProto.FLOAT, shape=None)
    lengths = helper.make_tensor_value_info("lengths", TensorProto.INT32, None)
    inputs = [floats("in0"), *(map(floats, states) if takes_state else [lengths])]
    outputs = [floats(f"next_{part}") for part in states] or [floats(nodes[-1].output[0])]
    constants = [numpy_helper.from_array(value.numpy(), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "layers", inputs, outputs, constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def padded(job: Job, lengths: list[int]) -> Tensor:
    return torch.randn(lengths[0], len(lengths), job["inputs"])


def place_of(bench: Bench) -> dict[str, Any]:
    rounded = bench.precision == "bf16" and bench.device != "cpu"
    return {"device": bench.torch_device, "dtype": torch.bfloat16 if rounded else None}


def torch_network(bench: Bench, job: Job) -> torch.nn.RNNBase:
    kind = torch.nn.LSTM if job["cell"] == "lstm" else torch.nn.GRU
    sizes = job["inputs"], job["hidden"], job["layers"]
    return kind(*sizes, bidirectional=job["bidirectional"], **place_of(bench))


def torch_pass(
    bench: Bench, job: Job, network: torch.nn.RNNBase, plan: Plan | None, autocast: bool
) -> Callable[[], None]:
    """One pass over the batches of `plan`, or without one over the pack."""
    place = place_of(bench)
    train, lengths = job["train"], sorted(job["lengths"], reverse=True)
    network.train(train)
    batches: list[Any] = [padded(job, part).to(**place) for part in plan or [lengths]]
    if plan is None:
        batches = [pack_padded_sequence(batches[0], lengths)]

    def rows(batch: object) -> Tensor:
        return batch if isinstance(batch, Tensor) else batch[0]  # type: ignore[index]

    def forward() -> list[Tensor]:
        with torch.inference_mode(not train), torch.autocast("cpu", enabled=autocast):
            return [rows(network(batch)[0]) for batch in batches]

    leaves = [rows(batch).requires_grad_(train) for batch in batches] + [*network.parameters()]
    seeds = [torch.randn_like(output) for output in forward()] if train else []

    def call() -> None:
        outputs = forward()
        if train:
            torch.autograd.grad(outputs, leaves, seeds)

    return call


def in_torch(bench: Bench, job: Job, plan: Plan | None, autocast: bool = False) -> float:
    return bench.median(torch_pass(bench, job, torch_network(bench, job), plan, autocast))


def session_for(model: bytes, threads: int) -> "InferenceSession":
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options)


def in_onnx_runtime(bench: Bench, job: Job, plan: Plan, model: bytes | None = None) -> float:
    session = session_for(model or onnx_model(job), bench.threads)
    feeds = [
        {"in0": padded(job, part).numpy(), "lengths": torch.tensor(part).int().numpy()}
        for part in plan
    ]
    return bench.median(lambda: [session.run(None, feed) for feed in feeds])


def in_rust(library: str, bench: Bench, job: Job, plan: Plan) -> float:
    if library == "rten":
        ONNX_FILE.write_bytes(onnx_model(job))
    batches = [[part[0], len(part)] for part in plan]
    threads = dict.fromkeys(("RAYON_NUM_THREADS", "RTEN_NUM_THREADS"), str(bench.threads))
    request = job | {"library": library, "batches": batches, "onnx": str(ONNX_FILE)}
    return ask(RUST_PEERS, request, os.environ | threads)


def plans(job: Job) -> dict[str, Plan]:
    """The ways to pad the job's batch."""
    lengths = sorted(job["lengths"], reverse=True)
    sizes = {"padded": len(lengths)}
    if lengths[0] > lengths[-1]:
        sizes["in four buckets"] = math.ceil(len(lengths) / 4)
    return {
        way: [lengths[start : start + size] for start in range(0, len(lengths), size)]
        for way, size in sizes.items()
    }


def peers(bench: Bench, job: Job) -> Peers:
    """On a CPU also padded batches, whose reverse direction reads padding in all but ONNX Runtime."""
    found: Peers = {("PyTorch", "packed"): partial(in_torch, bench, job, None)}
    if bench.device != "cpu":
        return found
    libraries: dict[str, Callable[[Bench, Job, Plan], float]] = {"PyTorch": in_torch}
    if bench.precision == "bf16":
        libraries[AUTOCAST] = partial(in_torch, autocast=True)
    if not job["train"]:
        libraries["ONNX Runtime"] = in_onnx_runtime
    if bench.rust_peers:
        names = ["candle", "burn"] if job["train"] else ["rten", "candle", "burn"]
        libraries |= {name: partial(in_rust, name) for name in names}
    for way, plan in plans(job).items():
        found |= {(name, way): partial(run, bench, job, plan) for name, run in libraries.items()}
    return found
