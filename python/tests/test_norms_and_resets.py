"""The layer-norm cells and resets, against a loop in PyTorch in f64."""

import copy
import pickle
from typing import Any

import numpy as np
import packrnn.torch
import pytest
import torch
import torch.nn.functional as F
from support import LENGTHS, Layer, assert_close, batch, observed, ours, packed
from torch import Tensor
from torch.nn.utils.rnn import pad_packed_sequence

KINDS = ["LSTM", "GRU", "LayerNormLSTM", "LayerNormGRU"]


def step(module: Layer, ending: str, x: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    def shifted(part: str, y: Tensor) -> Tensor:
        if (gain := getattr(module, f"gain_{part}{ending}", None)) is not None:
            y = F.layer_norm(y, y.shape, gain)
        shift: Tensor = getattr(module, f"bias_{part}{ending}", 0 * y)
        return y + shift

    from_input = shifted("ih", getattr(module, f"weight_ih{ending}") @ x)
    from_state = shifted("hh", getattr(module, f"weight_hh{ending}") @ h)
    if module.mode == "LSTM":
        i, f, g, o = (from_input + from_state).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * shifted("cell", c).tanh(), c
    r, z, _ = (from_input + from_state).sigmoid().chunk(3)
    return z * h + (1 - z) * (from_input.chunk(3)[2] + r * from_state.chunk(3)[2]).tanh(), c


def by_steps(module: Layer, x: Tensor, state: Tensor, lengths: list[int], resets: Tensor) -> Any:  # noqa: ANN401
    """Two bidirectional layers on a time-major batch. `state` has `h` and `c`."""
    final = torch.zeros_like(state)
    for layer in range(2):
        y = x.new_zeros(*x.shape[:2], 2, 7)
        for sequence, length in enumerate(lengths):
            for is_reverse, ending in enumerate((f"_l{layer}", f"_l{layer}_reverse")):
                h, c = state[:, 2 * layer + is_reverse, sequence]
                for t in reversed(range(length)) if is_reverse else range(length):
                    if t + is_reverse < length and resets[t + is_reverse, sequence]:
                        h, c = 0 * h, 0 * c
                    h, c = step(module, ending, x[t, sequence], h, c)
                    y[t, sequence, is_reverse] = h
                final[:, 2 * layer + is_reverse, sequence] = torch.stack((h, c))
        x = y.flatten(2)
    return x, tuple(final) if module.mode == "LSTM" else final[0]


def trained(kind: str, **options: object) -> Layer:
    module = ours(kind, **options)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return module


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["time-major", "batch-first", "lengths", "packed", "no resets"])
def test_every_form_of_input(kind: str, form: str) -> None:
    module = trained(kind, batch_first=form == "batch-first")
    x, state = batch(), torch.randn(2, 4, 4, 7)
    resets = torch.rand(6, 4) < (0 if form == "no resets" else 0.3)
    lengths = LENGTHS if form in ("lengths", "packed") else [6] * 4
    hx = tuple(state) if module.mode == "LSTM" else state[0]

    def call(module: Layer, x: Tensor) -> object:
        if form == "batch-first":
            y, final = module(x.transpose(0, 1), hx, resets=resets.T.float())
            return y.transpose(0, 1), final
        if form == "packed":
            y, final = module(packed(x), hx, resets=packed(resets))
            return pad_packed_sequence(y)[0], final
        return module(
            x, hx, LENGTHS if form == "lengths" else None, resets if resets.any() else None
        )

    reference = copy.deepcopy(module).double()
    expected = observed(
        reference, x.double(), lambda own, x: by_steps(own, x, state.double(), lengths, resets)
    )
    for got, wanted in zip(observed(module, x, call), expected, strict=True):
        # A norm over seven units magnifies rounding, so the tolerance goes by the largest element.
        assert_close(got / wanted.abs().max(), wanted / wanted.abs().max())


@pytest.mark.parametrize(("kind", "cell"), [("GRU", "gru"), ("LayerNormLSTM", "layer_norm_lstm")])
def test_numpy_and_a_single_sequence(kind: str, cell: Any) -> None:  # noqa: ANN401
    module, x, resets = trained(kind), batch(), torch.rand(6, 4) < 0.4
    rnn = packrnn.Rnn(cell, module.state_dict())
    expected = module(x, lengths=LENGTHS, resets=resets)[0].detach()
    np.testing.assert_array_equal(rnn(x, lengths=LENGTHS, resets=resets.numpy())[0], expected)
    assert_close(torch.from_numpy(rnn(x[:, 1], resets=resets[:, 1].tolist())[0]), expected[:, 1])
    assert_close(module(x[:, 1], resets=resets[:, 1])[0], expected[:, 1])
    with pytest.raises(ValueError, match=r"resets: expected shape \[6, 4\]"):
        rnn(x, resets=resets.T.numpy())


def test_layer_norm_modules_start_copy_and_stay_as_they_are() -> None:
    module, x = ours("LayerNormLSTM", dropout=0.5).eval(), batch()
    assert module.gain_cell_l1_reverse.eq(1).all() and module.bias_cell_l0.abs().max() < 1
    for other in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        packrnn.torch.restore(module),
    ):
        assert type(other) is packrnn.torch.LayerNormLSTM
        assert torch.equal(other(x)[0], module(x)[0])
    module.train()(torch.cat((torch.zeros(40, 4, 5), x)))[0].sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())


def test_what_the_kernels_cannot_run_is_refused() -> None:
    x, resets = batch(), torch.zeros(6, 4)
    with pytest.raises(RuntimeError, match=r"layer norm.*float64"):
        ours("LayerNormGRU").double()(x.double())
    with pytest.raises(RuntimeError, match=r"resets.*float64"):
        ours("GRU").double()(x.double(), resets=resets)
    with pytest.raises(ValueError, match="bias"):
        ours("LayerNormGRU", bias=False)
    with pytest.raises(ValueError, match=r"shape \[6, 4\], not one of \[4, 6\]"):
        ours("GRU")(x, resets=resets.T)
    with pytest.raises(ValueError, match="packed as the input"):
        ours("GRU")(packed(x), resets=resets)
