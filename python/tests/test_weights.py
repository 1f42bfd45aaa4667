"""A changed weight is always seen."""

from collections.abc import Callable

import pytest
import torch
from support import Layer, assert_as_pytorch, batch, each_kind, loss, ours
from torch import Tensor, nn
from torch.nn.utils import parametrizations, prune

NAME = "weight_hh_l1"


def edit_through_an_old_vector(m: Layer) -> None:
    vector = nn.utils.parameters_to_vector(m.parameters()).detach()
    nn.utils.vector_to_parameters(vector, m.parameters())
    m(torch.zeros(1, 5, dtype=vector.dtype))
    vector.neg_()


def replace_in_a_hook(m: Layer) -> None:
    if not hasattr(m, "raw"):
        m.raw = m._parameters.pop(NAME)
    m.register_forward_pre_hook(lambda own, _: setattr(own, NAME, own.raw.tanh() * 2))


EDITS: dict[str, Callable[[Layer], object]] = {
    "SGD": lambda m: torch.optim.SGD(m.parameters(), 0.01).step(),
    "fused SGD": lambda m: torch.optim.SGD(m.parameters(), 0.01, fused=True).step(),
    "one element of .data": lambda m: getattr(m, NAME).data[-1, -1].add_(1),
    "a NumPy view": lambda m: m.bias_hh_l0_reverse.detach().numpy().fill(0.3),
    "new .data": lambda m: setattr(w := getattr(m, NAME), "data", w.T.contiguous().T.flip(0)),
    "a new Parameter": lambda m: setattr(m, NAME, nn.Parameter(-getattr(m, NAME))),
    "_parameters": lambda m: m._parameters.update({NAME: nn.Parameter(-getattr(m, NAME))}),
    "load_state_dict": lambda m: m.load_state_dict({k: -v for k, v in m.state_dict().items()}),
    "vector_to_parameters": edit_through_an_old_vector,
    "tying": lambda m: setattr(m, NAME, m.weight_hh_l0),
    "a hook": replace_in_a_hook,
    "pruning": lambda m: prune.l1_unstructured(m, NAME, 0.2),
    "a parametrization": lambda m: parametrizations.weight_norm(m, "weight_ih_l0"),
}


@each_kind
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.filterwarnings("ignore:grad and param do not obey")
def test_an_edit_is_seen_in_training_and_in_inference(kind: str, edit: str) -> None:
    def around_the_edit(m: Layer, x: Tensor) -> object:
        infer = torch.no_grad()(m)
        loss(m(x)).backward()
        before = infer(x)
        EDITS[edit](m)
        return before, infer(x), m(x)

    assert_as_pytorch(ours(kind), around_the_edit)


def test_every_part_of_a_weight_is_compared_on_any_thread() -> None:
    layer, x = ours("RNN", input_size=600, hidden_size=500, num_layers=1), torch.ones(1, 600)
    weight = layer.weight_ih_l0.data.zero_().view(-1)
    with torch.no_grad():
        for position in [*range(0, len(weight), 16_001), len(weight) - 1]:
            before = layer(x)[0]
            weight[position] = 0.5
            assert (layer(x)[0] != before).sum() == 1


def test_a_backward_pass_uses_the_weights_of_its_own_forward_pass() -> None:
    def two_models(m: Layer, x: Tensor) -> object:
        other = {name: -p for name, p in m.named_parameters()}
        return m(x), torch.func.functional_call(m, other, x), m(x)

    assert_as_pytorch(ours("LSTM"), two_models)


def test_weights_that_were_made_in_inference_mode() -> None:
    with torch.inference_mode():
        layer, x = ours("GRU"), batch()
        before = layer(x)[0]
        layer.weight_ih_l0.neg_()
        layer.weight_ih_l0_reverse.neg_()
        assert torch.equal(layer(-x)[0], before)
