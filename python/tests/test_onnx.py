"""ONNX files from PyTorch and from elsewhere, read here; and ours, run by ONNX Runtime."""

import contextlib
import random
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import packrnn
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

pytestmark = pytest.mark.filterwarnings("ignore")

LENGTHS = [3, 6, 1, 4]
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def assert_within_limit(found: object, expected: object) -> None:
    np.testing.assert_allclose(np.array(found), np.array(expected), rtol=0, atol=1e-5, strict=True)


class OnPacks(nn.Module):
    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Any]:
        output, state = self.rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(output)[0], state


@pytest.mark.parametrize("exporter", ["on packs", "unfolded", "dynamo"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"bidirectional": True}),
        ("GRU", {}),
        ("GRU", {"bidirectional": True, "bias": False}),
        ("RNN", {"nonlinearity": "relu", "bidirectional": True}),
    ],
)
@torch.no_grad()
def test_pytorchs_files_give_its_numbers(
    tmp_path: Path, kind: str, options: dict[str, Any], exporter: str
) -> None:
    model = OnPacks(getattr(nn, kind)(50, 64, 2, **options)).eval()
    x, lengths, path = torch.randn(6, 4, 50), torch.tensor(LENGTHS), tmp_path / "m.onnx"
    if exporter == "dynamo":
        torch.onnx.export(model.rnn, (x,), path)
    else:
        folds = exporter == "on packs"
        torch.onnx.export(model, (x, lengths), path, dynamo=False, do_constant_folding=folds)
    if (kind, exporter) == ("RNN", "dynamo"):
        with pytest.raises(ValueError, match="dynamo=False"):
            packrnn.Rnn.load_onnx(path)
        return
    found = packrnn.Rnn.load_onnx(path)(x.numpy(), lengths=LENGTHS)
    for own, expected in zip(found, model(x, lengths), strict=True):
        assert_within_limit(own, expected)


@pytest.mark.parametrize("axes", [{0: "T"}, {1: "B"}, {0: "T", 1: "B"}])
@pytest.mark.parametrize("bidirectional", [False, True])
@torch.no_grad()
def test_pytorchs_stacks_of_any_length_or_batch_are_read(
    tmp_path: Path, axes: dict[int, str], bidirectional: bool
) -> None:
    layer, x = nn.GRU(5, 7, 3, bidirectional=bidirectional), torch.randn(6, 4, 5)
    torch.onnx.export(layer, (x,), tmp_path / "m.onnx", dynamic_shapes=(axes,))
    assert_within_limit(packrnn.Rnn.load_onnx(tmp_path / "m.onnx")(x.numpy())[0], layer(x)[0])


@pytest.mark.parametrize("shapes", [None, ({1: "batch"},)])
def test_pytorchs_file_for_a_projection_is_refused(tmp_path: Path, shapes: object) -> None:
    layer, x = nn.LSTM(5, 7, proj_size=3), torch.randn(6, 4, 5)
    torch.onnx.export(layer, (x,), tmp_path / "m.onnx", dynamic_shapes=shapes)  # type: ignore[arg-type]
    with pytest.raises(ValueError, match="proj_size"):
        packrnn.Rnn.load_onnx(tmp_path / "m.onnx")


def one_node(operator: str, inputs: str = "x W R B lengths", **attributes: Any) -> onnx.ModelProto:  # noqa: ANN401
    """A node of 3 units on 5 inputs. `-` leaves an input out."""
    count, sums = 1 + (attributes.get("direction") == "bidirectional"), 3 * GATES[operator]
    shapes = {"W": [sums, 5], "R": [sums, 3], "B": [2 * sums], "P": [9], "state": [4, 3]}
    names = [name.strip("-") for name in inputs.split()]
    stored = [
        numpy_helper.from_array(torch.randn(count, *shapes[name]).numpy() / 2, name)
        for name in names
        if name in shapes
    ]
    node = helper.make_node(operator, names, ["y"], "cell", hidden_size=3, **attributes)
    value = helper.make_tensor_value_info
    given = [value("x", TensorProto.FLOAT, None), value("lengths", TensorProto.INT32, None)]
    graph = helper.make_graph([node], "g", given, [value("y", TensorProto.FLOAT, None)], stored)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def load(model: onnx.ModelProto, folder: Path) -> packrnn.Rnn:
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return packrnn.Rnn.load_onnx(folder / "m.onnx")


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})],
)
def test_each_operator_gives_what_onnx_runtime_does(
    tmp_path: Path, operator: str, attributes: dict[str, int], direction: str
) -> None:
    model, x = one_node(operator, direction=direction, **attributes), torch.randn(6, 4, 5).numpy()  # type: ignore[arg-type]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (y,) = session.run(None, {"x": x, "lengths": np.array(LENGTHS, np.int32)})
    rnn = load(model, tmp_path)
    expected = y.transpose(0, 2, 1, 3).reshape(6, 4, -1)
    assert_within_limit(rnn(x, lengths=LENGTHS)[0], expected)
    rnn.save_onnx(tmp_path / "back.onnx")
    feed = {"input": x, "sequence_lens": np.array(LENGTHS, np.int32)}
    assert_within_limit(
        onnxruntime.InferenceSession(tmp_path / "back.onnx").run(None, feed)[0], expected
    )


@pytest.mark.parametrize("takes_state", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", ["lstm", "gru", "gru_reset_first", "rnn_tanh", "rnn_relu"])
def test_onnx_runtime_runs_our_files_to_our_values(
    tmp_path: Path, cell: str, bidirectional: bool, takes_state: bool
) -> None:
    layer = getattr(nn, cell.split("_")[0].upper())(5, 7, 2, bidirectional=bidirectional)
    rnn, path = packrnn.Rnn(cell, layer.state_dict()), tmp_path / "m.onnx"  # type: ignore[arg-type]
    rnn.save_onnx(path, takes_state=takes_state)
    onnx.checker.check_model(path, full_check=True)
    x, lengths, parts = torch.randn(7, 4, 5).numpy(), [3, 0, 6, 1], "hc" if cell == "lstm" else "h"
    feed = {"input": x, "sequence_lens": np.array(lengths, np.int32)}
    state: Any = rnn(x)[1] if takes_state else None
    if takes_state:
        for part, stacked in zip(parts, state if cell == "lstm" else [state], strict=True):
            feed |= {f"{part}_0_l{n}": own for n, own in enumerate(np.split(stacked, 2))}
    names = [f"{part}_n_l{n}" for part in parts for n in range(2)]
    output, *final = onnxruntime.InferenceSession(path).run(["output", *names], feed)
    expected = rnn(x, state, lengths=lengths)
    assert_within_limit(output, expected[0])
    assert_within_limit(np.ravel(final), np.ravel(expected[1]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": "x W R B lengths - - P"}, "peepholes"),
        ({"inputs": "x W R B lengths state"}, "initial_h"),
        ({"inputs": "x x R"}, "its W cannot be read: x is not stored"),
        ({"inputs": "x W R P"}, "its B is"),
        ({"clip": 3.0}, "clip"),
        ({"input_forget": 1}, "input_forget"),
        ({"activations": ["HardSigmoid", "Tanh", "Tanh"]}, "HardSigmoid"),
        ({"direction": "sideways"}, "sideways"),
    ],
)
def test_what_packrnn_lacks_is_refused_by_name(
    tmp_path: Path, options: dict[str, Any], words: str
) -> None:
    with pytest.raises(ValueError, match=f"node cell: .*{words}"):
        load(one_node("LSTM", **options), tmp_path)


def test_nodes_with_arithmetic_between_them_are_read_only_one_by_one(tmp_path: Path) -> None:
    class Two(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.first, self.second = nn.GRU(5, 5), nn.GRU(5, 5)

        def forward(self, x: Tensor) -> object:
            return self.second(self.first(x)[0].relu())[0]

    model, x, path = Two().requires_grad_(False), torch.randn(6, 4, 5), tmp_path / "m.onnx"
    torch.onnx.export(model, (x,), path, dynamo=False)
    with pytest.raises(ValueError, match="Relu"):
        packrnn.Rnn.load_onnx(path)
    assert_within_limit(
        packrnn.Rnn.load_onnx(path, ["/second/GRU"])(x.numpy())[0], model.second(x)[0]
    )


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("link", ["plain", "regrouped", "joined", "carried", "added", "squashed"])
def test_a_stack_is_read_only_if_nothing_else_happens_in_it(
    tmp_path: Path, link: str, bidirectional: bool, dynamo: bool
) -> None:
    class Two(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.count = 1 + bidirectional
            self.first = nn.GRU(5, 3, bidirectional=bidirectional)
            self.second = nn.GRU(3 * self.count, 3, bidirectional=bidirectional)
            self.learnt = nn.Parameter(torch.randn(self.count, 1, 3))

        def forward(self, x: Tensor) -> object:
            y, last = self.first(x)
            y = {"regrouped": y.reshape(4, 6, -1), "joined": y.reshape(-1, 1, 3 * self.count)}.get(
                link, y
            )
            states = {
                "carried": last,
                "added": self.learnt + x.new_zeros(self.count, x.shape[1], 3),
                "squashed": self.learnt.expand(-1, x.shape[1], -1).tanh(),
            }
            return self.second(y, states.get(link))[0]

    model, x, path = Two().requires_grad_(False), torch.randn(6, 4, 5), tmp_path / "m.onnx"
    torch.onnx.export(model, (x,), path, dynamo=dynamo)
    if link == "plain":
        assert_within_limit(packrnn.Rnn.load_onnx(path)(x.numpy())[0], model(x))
    else:
        with pytest.raises(
            ValueError, match="initial_h" if link in ("added", "squashed") else "no stack"
        ):
            packrnn.Rnn.load_onnx(path)


@pytest.mark.parametrize("element", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE])
@pytest.mark.parametrize("raw", [False, True])
def test_other_floats_and_a_node_in_a_branch_are_read(
    tmp_path: Path, element: int, raw: bool
) -> None:
    model, x = one_node("GRU"), torch.randn(6, 4, 5).numpy()
    expected = load(model, tmp_path)(x)[0]
    for stored in model.graph.initializer:
        values = numpy_helper.to_array(stored).astype(helper.tensor_dtype_to_np_dtype(element))
        data = values.tobytes() if raw else values
        stored.CopyFrom(helper.make_tensor(stored.name, element, values.shape, data, raw))
    branch = helper.make_graph([model.graph.node.pop()], "branch", [], [])
    model.graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch))
    np.testing.assert_allclose(load(model, tmp_path)(x)[0], expected, atol=0.02)


def test_weights_in_another_file_must_be_there_whole_and_in_the_folder(tmp_path: Path) -> None:
    path, data = tmp_path / "m.onnx", tmp_path / "data"
    onnx.save(one_node("GRU"), path, save_as_external_data=True, location="data", size_threshold=0)
    packrnn.Rnn.load_onnx(path)
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"):
        packrnn.Rnn.load_onnx(path)
    model = onnx.load(path, load_external_data=False)
    for location, words in ("gone", "No such file"), ("../data", "outside"), (str(data), "outside"):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(ValueError, match=words):
            load(model, tmp_path)


def test_a_cycle_and_damage_give_errors_and_no_panic(tmp_path: Path) -> None:
    model = one_node("GRU", "x loop R")
    model.graph.node.append(helper.make_node("Concat", ["loop", "loop"], ["loop"], axis=0))
    with pytest.raises(ValueError, match="too many nodes"):
        load(model, tmp_path)

    layer, path = nn.LSTM(1, 2, 2, bidirectional=True), tmp_path / "m.onnx"
    torch.onnx.export(layer, (torch.ones(2, 1, 1),), path, dynamo=False, do_constant_folding=False)
    whole, draws = path.read_bytes(), random.Random(1)
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[draws.randrange(len(whole))] = draws.choice([0, 1, 2, 3, 127, 255])
        path.write_bytes(damaged)
        # A panic would be a RuntimeError.
        with contextlib.suppress(ValueError):
            packrnn.Rnn.load_onnx(path)
