"""Inference in int8, with and without PyTorch."""

import copy
from pathlib import Path

import numpy as np
import packrnn
import packrnn.torch
import pytest
import torch
from support import each_kind
from test_numpy import CELLS
from torch import nn

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/version-1"


@each_kind
@torch.no_grad()
def test_a_module_and_an_rnn_give_the_same_numbers_near_pytorchs(kind: str) -> None:
    layer, x = getattr(nn, kind)(100, 50, 2, bidirectional=True), torch.randn(9, 4, 100)
    exact = layer(x)[0]
    rnn = packrnn.Rnn(CELLS[kind], layer.state_dict(), precision="int8")
    found = packrnn.torch.accelerate(layer, int8=True)(x)[0]
    assert 0.001 < (found - exact).norm() / exact.norm() < 0.03
    assert np.array_equal(rnn(x.numpy())[0], found)
    raw = packrnn.Rnn(CELLS[kind], layer.state_dict(), precision="int8", raw_inputs=True)
    assert np.linalg.norm(raw(x.numpy())[0] - exact.numpy()) < (found - exact).norm()
    assert "int8" in packrnn.torch.explain(layer)[0].reason
    assert torch.equal(packrnn.torch.accelerate(copy.deepcopy(layer))(x)[0], found)
    for undo in packrnn.torch.restore, lambda own: packrnn.torch.accelerate(own, int8=False):
        plain = packrnn.torch.accelerate(undo(copy.deepcopy(layer)))
        torch.testing.assert_close(plain(x)[0], exact)


def test_int8_never_trains_and_never_falls_back() -> None:
    layer = packrnn.torch.accelerate(nn.LSTM(3, 4), int8=True)
    with pytest.raises(RuntimeError, match="only for inference"):
        layer(torch.ones(2, 3))
    with pytest.raises(RuntimeError, match="have int8"), torch.no_grad():
        layer.double()(torch.ones(2, 3).double())


def test_the_models_take_a_precision() -> None:
    exact, found = (
        packrnn.LanguageModel.load(FIXTURES / "lm", precision=precision).evaluate("the cat sat")
        for precision in ("f32", "int8")
    )
    assert 0 < abs(found.perplexity / exact.perplexity - 1) < 0.01
    translator = packrnn.Translator.load(FIXTURES / "nmt", precision="int8")
    assert translator.translate(["zwei hundert"]) == ["two hundred"]
    with pytest.raises(ValueError, match="f32, bf16 or int8"):
        packrnn.Translator.load(FIXTURES / "nmt", precision="int4")  # type: ignore[arg-type]
