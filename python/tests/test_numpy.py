"""`packrnn.Rnn`."""

from pathlib import Path
from typing import Any

import numpy as np
import packrnn
import pytest
import torch
from support import LENGTHS, assert_close, batch, each_kind, ours, run_python
from torch import nn
from torch.utils import _pytree as tree

CELLS: dict[str, Any] = {"LSTM": "lstm", "GRU": "gru", "RNN": "rnn_tanh"}


def assert_same(got: object, expected: object) -> None:
    assert_close(tree.tree_map(torch.from_numpy, got), expected)


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
@torch.no_grad()
def test_whole_batches_give_pytorchs_numbers(kind: str, batch_first: bool) -> None:
    layer, x = ours(kind, batch_first=batch_first), batch()
    x = x.transpose(0, 1) if batch_first else x
    rnn = packrnn.Rnn(CELLS[kind], layer.state_dict(), batch_first=batch_first)
    assert_same(rnn(x.numpy(), lengths=np.array(LENGTHS)), layer(x, lengths=LENGTHS))
    packrnn.torch.restore(layer)
    for own in x, x[1]:
        assert_same(rnn(own.double().numpy(), rnn(own.tolist())[1]), layer(own, layer(own)[1]))


@each_kind
@torch.no_grad()
def test_steps_give_what_the_whole_does_and_leave_their_arguments_alone(kind: str) -> None:
    layer = getattr(nn, kind)(5, 7, 2)
    rnn = packrnn.Rnn(CELLS[kind], layer.state_dict())
    for x in batch(), batch()[:, 0]:
        outputs, states = [], [None]
        for frame in x.numpy():
            output, state = rnn.step(frame, states[-1])
            outputs.append(output)
            states.append(state)
        assert_same((np.stack(outputs), states[-1]), layer(x))
        assert_same(states[1], layer(x[:1])[1])


def test_the_weights_are_copied() -> None:
    weights = {name: value.numpy() for name, value in nn.GRU(5, 7).state_dict().items()}
    rnn, x = packrnn.Rnn("gru", weights), batch().numpy()
    expected = packrnn.Rnn("gru", weights)(x)[0]
    weights["weight_ih_l0"].fill(0)
    x.flags.writeable = False
    assert np.array_equal(rnn(x)[0], expected)


@torch.no_grad()
def test_a_layer_loads_from_a_models_file(tmp_path: Path) -> None:
    model, x = nn.ModuleDict({"encoder": nn.LSTM(5, 7), "top": nn.Linear(7, 2)}), batch()
    torch.save(model.state_dict(), tmp_path / "model.pt")
    rnn = packrnn.Rnn.load("lstm", tmp_path / "model.pt", prefix="encoder")
    assert_same(rnn(x.numpy()), model["encoder"](x))


def test_an_lstms_state_may_be_a_list() -> None:
    rnn, x = packrnn.Rnn("lstm", nn.LSTM(5, 7).state_dict()), batch().numpy()
    h, c = rnn(x)[1]
    assert np.array_equal(rnn(x, [h, c])[0], rnn(x, (h, c))[0])


def test_errors_have_rusts_words(tmp_path: Path) -> None:
    rnn, x = packrnn.Rnn("lstm", nn.LSTM(5, 7).state_dict()), batch().numpy()
    for call, words in [
        (lambda: rnn(x[..., :2]), r"input: expected shape \[24, 5\], found \[24, 2\]"),
        (lambda: rnn(x[0, 0]), "input: expected 2 or 3 axes, found 1"),
        (lambda: rnn(x, lengths=[9, 1, 1, 1]), r"lengths\[0\]: expected at most"),
        (lambda: rnn(x, lengths=[-1, 1, 1, 1]), "lengths: expected 0 or more, found -1"),
        (lambda: rnn(x, rnn(x)[1][0]), "expected 1 hidden and 1 cell states"),
        (lambda: rnn.step(x), "input: expected shape"),
        (lambda: rnn.step(1.0), "input: expected shape"),
        (lambda: packrnn.Rnn("gru", nn.LSTM(5, 7).state_dict()), "the weights do not fit"),
        (lambda: packrnn.Rnn(CELLS.get("none", "none"), {}), "cell: expected lstm, gru"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(FileNotFoundError, match="absent.pt"):
        packrnn.Rnn.load("gru", tmp_path / "absent.pt")


def test_pytorch_is_not_needed() -> None:
    script = """
        import sys
        sys.modules["torch"] = None
        import packrnn
        rnn = packrnn.Rnn("rnn_relu", {"weight_ih_l0": [[2]], "weight_hh_l0": [[1]]})
        print(rnn([[1], [3]])[0].tolist())
    """
    assert run_python(script).strip() == "[[2.0], [8.0]]"
