"""PyTorch's numbers and errors, on the kernels."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import packrnn.torch
import pytest
import torch
from support import (
    Layer,
    assert_as_pytorch,
    assert_close,
    batch,
    each_kind,
    floats,
    loss,
    observed,
    ours,
    packed,
)
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.utils import _pytree as tree

Use = Callable[[Layer, Tensor], object]

FORMS: dict[str, Use] = {
    "padded": lambda m, x: m(x),
    "padded with a state": lambda m, x: m(x, m(-x)[1]),
    "unbatched with a state": lambda m, x: m(x[0], m(x[1])[1]),
    "unsorted pack with a state": lambda m, x: m(packed(x), m(packed(-x))[1]),
    "sorted pack": lambda m, x: m(rnn.pack_padded_sequence(x, [6, 6, 2, 1])),
    "strided": lambda m, x: (m(x[1::2, :3]), m(x[:1].expand(2, 4, 5)), m(torch._neg_view(x))),
    "one step, and one sequence": lambda m, x: (m(x[:1, :3]), m(x[:, :1]), m(x[2:3, 1:2])),
    "only the output": lambda m, x: m(x)[0].sum(),
    "only the last part of the state": lambda m, x: floats(m(x))[-1],
    "edited results": lambda m, x: tree.tree_map(Tensor.tanh_, m(x)),
    "inference": lambda m, x: torch.inference_mode()(m)(x),
    "an input without a gradient": lambda m, x: m(x.detach()),
}


@each_kind
@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_option_gives_pytorchs_numbers(kind: str, form: str) -> None:
    special: dict[str, Any] = {
        "LSTM": {"proj_size": 3},
        "GRU": {"hidden_size": 70},
        "RNN": {"nonlinearity": "relu"},
    }
    shapes: list[Any] = [
        {},
        {"num_layers": 1, "bidirectional": False},
        {"bias": False},
        special[kind],
    ]
    for options, batch_first in itertools.product(shapes, (False, True)):
        assert_as_pytorch(ours(kind, batch_first=batch_first, **options), FORMS[form])


@each_kind
@pytest.mark.parametrize("lengths", [[1], [4], [1, 1, 1]])
def test_axes_of_length_one_may_have_any_stride(kind: str, lengths: list[int]) -> None:
    def odd(t: Tensor) -> Tensor:
        strides = [99 if n == 1 else own for n, own in zip(t.shape, t.stride(), strict=True)]
        return t.as_strided(t.shape, strides)

    def use(m: Layer, x: Tensor) -> object:
        x = odd(x[: lengths[0], : len(lengths), :1].contiguous())
        pack = packrnn.torch.pack_padded_sequence(x, lengths)
        results = m(x, tree.tree_map(odd, m(pack)[1])), packrnn.torch.pad_packed_sequence(pack)[0]
        for result in floats(results):
            result.register_hook(odd)
        return results

    assert_as_pytorch(ours(kind, input_size=1, hidden_size=1), use)


@each_kind
def test_a_batch_large_enough_for_threads(kind: str) -> None:
    assert_as_pytorch(ours(kind, hidden_size=96), lambda m, x: m(packed(x))[0])
    assert_as_pytorch(ours(kind, hidden_size=96), lambda m, x: m(x.repeat(3, 5, 1))[0].mean(1))


@each_kind
@pytest.mark.parametrize("form", ["padded", "unsorted pack with a state"])
@pytest.mark.parametrize("p", [0.4, 1.0])
def test_one_seed_gives_pytorchs_own_dropout(kind: str, form: str, p: float) -> None:
    layer, x = ours(kind, num_layers=3, dropout=p, batch_first=True), batch()
    seen = []
    for model in packrnn.torch.restore(copy.deepcopy(layer)), layer:
        torch.manual_seed(5)
        seen.append([*observed(model, x, FORMS[form]), torch.rand(1)])
    assert_close(*seen)


@each_kind
def test_results_have_pytorchs_strides_and_can_be_detached_in_place(kind: str) -> None:
    layer, x = ours(kind, num_layers=1, batch_first=True), batch()
    plain = packrnn.torch.restore(copy.deepcopy(layer))
    for got, expected in zip(floats(layer(x)), floats(plain(x)), strict=True):
        assert got.stride() == expected.stride()
    for result in floats(ours(kind, num_layers=1)(x)):
        assert not result.detach_().requires_grad


@each_kind
def test_frozen_weights(kind: str) -> None:
    layer = ours(kind)
    layer.weight_hh_l0.requires_grad_(False)
    layer.bias_ih_l1_reverse.requires_grad_(False)
    assert_as_pytorch(layer, FORMS["padded"])

    def residual(m: Layer, x: Tensor) -> Tensor:
        y = 2 * x
        y += m(y)[0]
        return y

    frozen = ours(kind, hidden_size=5, bidirectional=False).requires_grad_(False)
    assert_as_pytorch(frozen, residual)


@each_kind
def test_a_kept_graph_can_be_used_again(kind: str) -> None:
    def twice(m: Layer, x: Tensor) -> object:
        result = m(x)
        loss(result).backward(retain_graph=True)
        return result

    assert_as_pytorch(ours(kind), twice)


@each_kind
def test_editing_a_saved_tensor_before_the_backward_pass_raises(kind: str) -> None:
    layer, x = ours(kind), batch()
    for saved in x, layer.weight_hh_l0.detach():
        total = loss(layer(x))
        saved.mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            total.backward()


def test_an_input_whose_memory_has_moved_is_read_from_its_new_place() -> None:
    def offloaded(m: Layer, x: Tensor) -> object:
        own = x.clone()
        result, size = m(own), own.untyped_storage().size()
        own.untyped_storage().resize_(0)
        litter = [torch.full_like(own, torch.nan) for _ in range(9)]
        own.untyped_storage().resize_(size)
        own.data.copy_(x.detach())
        loss(result).backward()
        return litter[0].isnan().float()

    assert_as_pytorch(ours("LSTM"), offloaded)


MISTAKES: dict[str, Use] = {
    "no steps": lambda m, x: m(x[:0]),
    "one axis": lambda m, x: m(x[0, 0]),
    "four axes": lambda m, x: m(x[None]),
    "narrow input": lambda m, x: m(x[..., :3]),
    "narrow pack": lambda m, x: m(packed(x[..., :3])),
    "integers": lambda m, x: m(x.long()),
    "f64": lambda m, x: m(x.double()),
    "no tensor": lambda m, x: m(x.tolist()),
    "another batch's state": lambda m, x: m(x, m(x[:, :3])[1]),
    "a batch's state for one sequence": lambda m, x: m(x[0], m(x)[1]),
    "the other kind of state": lambda m, x: m(x, m(x)[1][0] if m.mode == "LSTM" else (x, x)),
    "more tokens than rows": lambda m, x: m(rnn.PackedSequence(x[0], torch.tensor([4, 2]))),
    "a misshapen weight": lambda m, x: torch.func.functional_call(m, {"weight_hh_l1": x[0]}, x),
}


@each_kind
@pytest.mark.parametrize("mistake", MISTAKES)
def test_errors_are_pytorchs(kind: str, mistake: str, monkeypatch: pytest.MonkeyPatch) -> None:
    # oneDNN's LSTM does not check its weights' shapes.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    errors = []
    for layer in ours(kind), packrnn.torch.restore(ours(kind)):
        layer(batch())
        with pytest.raises((ValueError, RuntimeError, AttributeError)) as caught:
            MISTAKES[mistake](layer, batch())
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@each_kind
def test_a_seed_gives_pytorchs_state_dict(kind: str) -> None:
    states = []
    for package in nn, packrnn.torch:
        torch.manual_seed(1)
        states.append(getattr(package, kind)(3, 4, 2).state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


@each_kind
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_packed", [False, True])
def test_autocast_rounds_to_bf16_and_gives_pytorchs_type(
    kind: str, dtype: torch.dtype, is_packed: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PACKRNN_EMULATE_BF16", "1")
    layer, x = ours(kind), batch()
    input = packed(x) if is_packed else x
    exact = floats(layer(input))[0]
    exact_gradient = torch.autograd.grad(exact.sum(), layer.weight_ih_l0)[0]
    with torch.autocast("cpu"):
        rounded = floats(layer(input.to(dtype)))[0]
    gradient = torch.autograd.grad(rounded.sum(), layer.weight_ih_l0)[0]
    assert "bf16" in packrnn.torch.explain(layer)[0].reason
    stays_f32 = kind == "GRU" or (kind == "LSTM" and is_packed)
    assert rounded.dtype == (dtype if stays_f32 else torch.bfloat16)
    assert 1e-5 < (rounded - exact).abs().max() < 0.03
    assert (gradient - exact_gradient).norm() < 0.02 * exact_gradient.norm()
    assert torch.equal(floats(layer(input))[0], exact)


@each_kind
def test_a_batch_first_output_is_no_view(kind: str) -> None:
    layer, x = ours(kind, batch_first=True), batch()
    with torch.no_grad():
        frozen = layer(x)[0]
    frozen += torch.zeros(14, requires_grad=True)
    assert_close(layer(x)[0].detach_(), frozen)
