"""Lengths and regularisers, which PyTorch's modules lack."""

import copy
from functools import partial

import packrnn.torch
import pytest
import torch
from support import LENGTHS, Layer, assert_close, batch, each_kind, floats, loss, observed, ours
from torch import Tensor
from torch.utils import _pytree as tree
from torch.utils.checkpoint import checkpoint

DROPOUTS = [
    "weight_dropout",
    "locked_input_dropout",
    "locked_hidden_dropout",
    "locked_output_dropout",
    "state_dropout",
]
REGULARISERS = [*DROPOUTS, "zoneout", "cell_zoneout"]


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("lengths", [[3, 5, 1, 4], [0, 6, 0, 2], [0, 0, 0, 0]])
def test_lengths_give_what_each_sequence_gives_alone(
    kind: str, batch_first: bool, lengths: list[int]
) -> None:
    def together(m: Layer, x: Tensor) -> object:
        state = m(x.transpose(0, 1) if batch_first else x)[1]
        x = x.masked_fill((torch.arange(6)[:, None] >= torch.tensor(lengths))[..., None], torch.nan)
        if not batch_first:
            return m(x, state, lengths=torch.tensor(lengths))
        output, state = m(x.transpose(0, 1), state, lengths=lengths)
        return output.transpose(0, 1), state

    def alone(m: Layer, x: Tensor) -> object:
        output, states = x.new_zeros(6, 4, 14), []
        for index, length in enumerate(lengths):
            state = m(x[:, index])[1]
            if length:
                output[:length, index], state = m(x[:length, index], state)
            states.append(state)
        return output, tree.tree_map(lambda *parts: torch.stack(parts, 1), *states)

    layer, x = ours(kind, batch_first=batch_first), batch()
    plain = packrnn.torch.restore(copy.deepcopy(layer))
    assert_close(observed(layer, x, together), observed(plain, x, alone))


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ([1, 2, 3], "the batch is 4"),
        ([1, 7, 1, 1], "length of 7"),
        ([1, -1, 1, 1], "length of -1"),
        ([0.5, 1, 1, 1], "whole numbers"),
    ],
)
def test_bad_lengths_are_named(lengths: list[int], words: str) -> None:
    with pytest.raises(ValueError, match=words):
        ours("GRU")(batch(), lengths=lengths)


@pytest.mark.parametrize("name", REGULARISERS)
def test_a_regulariser_follows_pytorchs_seed(name: str) -> None:
    layer, x = ours("LSTM", **{name: 0.5}), batch()

    def gradients(seed: int, call: Layer) -> tuple[Tensor, ...]:
        torch.manual_seed(seed)
        total = loss(call(x))
        first = torch.autograd.grad(total, list(layer.parameters()), retain_graph=True)
        assert_close(torch.autograd.grad(total, list(layer.parameters())), first)
        return first

    recomputed = partial(checkpoint, layer, use_reentrant=False)
    assert_close(gradients(1, layer), gradients(1, recomputed))
    assert not torch.allclose(gradients(1, layer)[0], gradients(2, layer)[0])


@pytest.mark.parametrize("name", REGULARISERS)
def test_a_regularisers_gradient_is_the_slope_of_its_loss(name: str) -> None:
    layer, x = ours("LSTM", **{name: 0.3}), batch()

    def loss_at(weight: Tensor) -> Tensor:
        torch.manual_seed(1)
        return loss(torch.func.functional_call(layer, {"weight_hh_l0": weight}, x)).double()

    weight = layer.weight_hh_l0
    (gradient,) = torch.autograd.grad(loss_at(weight), weight)
    nudge = 0.02 * gradient / gradient.norm()
    slope = (loss_at(weight + nudge) - loss_at(weight - nudge)) / 0.04
    assert slope.item() == pytest.approx(gradient.norm().item(), rel=0.02)


# With any `dropout`, the layers run one by one.
@pytest.mark.parametrize("dropout", [0.0, 1e-12])
def test_locked_dropout_acts_where_its_name_says(dropout: float) -> None:
    def dropped(name: str) -> tuple[Tensor, Tensor, Tensor]:
        """Where the input's gradient, each layer's `weight_ih`'s, and the output are zero."""
        layer = ours("GRU", num_layers=3, dropout=dropout, **{name: 0.5})
        x = torch.randn(6, 1, 5, requires_grad=True)
        output = layer(x)[0]
        weights = [getattr(layer, f"weight_ih_l{index}") for index in range(3)]
        d_x, *d_weights = torch.autograd.grad(loss(output), [x, *weights])
        return d_x == 0, torch.tensor([(d == 0).all(0).any() for d in d_weights]), output == 0

    inputs, layers, outputs = dropped("locked_input_dropout")
    assert (inputs == inputs[0]).all() and inputs.any() and not outputs.any()
    assert layers.tolist() == [True, False, False]
    inputs, layers, outputs = dropped("locked_hidden_dropout")
    assert not inputs.any() and not outputs.any() and layers.tolist() == [False, True, True]
    inputs, layers, outputs = dropped("locked_output_dropout")
    assert (outputs == outputs[0]).all() and outputs.any() and not inputs.any() and not layers.any()


def test_outside_training_only_zoneout_acts() -> None:
    layer, x = ours("GRU", num_layers=1, **dict.fromkeys(DROPOUTS, 0.5)).eval(), batch()[:1]
    plain = layer(x)[0]
    assert_close(layer.double()(x.double())[0], plain)
    layer.float().regularisers = {"zoneout": 0.25}
    assert_close(layer(x)[0], 0.75 * plain)
    assert "zoneout=0.25" in repr(layer)


def test_extras_never_fall_back() -> None:
    x = batch().requires_grad_()
    with pytest.raises(RuntimeError, match="have lengths.*float64"):
        ours("GRU").double()(x.double(), lengths=LENGTHS)
    with pytest.raises(RuntimeError, match="have zoneout.*torch.func"):
        torch.func.grad(lambda v: loss(ours("GRU", zoneout=0.1).eval()(v)))(x)
    with pytest.raises(RuntimeError, match="have weight_dropout.*second derivative"):
        torch.autograd.grad(loss(ours("GRU", weight_dropout=0.1)(x)), x, create_graph=True)
    with pytest.raises(RuntimeError, match="have empty sequences.*float64"):
        ours("GRU").double()(packrnn.torch.pack_padded_sequence(x.double(), [2, 1, 0, 0]))


def test_bad_regularisers_are_named() -> None:
    with pytest.raises(ValueError, match="state_dropout: expected a probability from 0 to 1"):
        ours("LSTM", state_dropout=1.5)
    with pytest.raises(ValueError, match="cell_zoneout: expected an LSTM"):
        ours("GRU", cell_zoneout=0.1)
    layer = ours("GRU")
    layer.regularisers = {"zone_out": 0.1}
    for training in True, False:
        with pytest.raises(ValueError, match="or cell_zoneout, found zone_out"):
            floats(layer.train(training)(batch()))
