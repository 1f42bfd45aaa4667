"""`accelerate` and `restore`."""

import copy
import gc
import pickle
import weakref
from pathlib import Path

import packrnn.torch
import pytest
import torch
from packrnn.torch import accelerate, explain, restore
from support import assert_as_pytorch, assert_close, batch, ours
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize


class Doubling(nn.GRU):
    """A user's subclass, with an attribute that is named as one of our keywords."""

    weight_dropout = 0.9

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return 2 * super().forward(x)[0]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.LSTM(5, 6), nn.RNN(6, 4)])
        self.top = Doubling(4, 3)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)[0]
        return self.top(x)


def test_parameters_and_hooks_stay_and_it_can_be_undone() -> None:
    model, calls = Model(), []
    model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    parameters, classes = list(model.parameters()), [type(own) for own in model.modules()]
    assert accelerate(accelerate(model)) is model
    assert type(model.layers[0]) is packrnn.torch.LSTM and isinstance(model.top, Doubling)
    assert_as_pytorch(model, lambda m, x: m(x))
    assert len(calls) == 2
    assert restore(model) is model and [type(own) for own in model.modules()] == classes
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))


def test_a_parametrized_module_leaves_its_copies_alone() -> None:
    layer, x = parametrizations.spectral_norm(nn.GRU(5, 7), "weight_hh_l0"), batch()
    twin = copy.deepcopy(layer)
    accelerate(layer)
    # Each reading of the weight moves its estimate of the norm, so this counts the readings too.
    assert_close([layer(x), layer(x)], [twin(x), twin(x)])
    assert [explain(own)[0].path for own in (layer, twin)] == ["packrnn", "pytorch"]
    assert_close(restore(layer)(x), twin(x))
    parametrize.remove_parametrizations(accelerate(layer), "weight_hh_l0")
    assert type(layer) is packrnn.torch.GRU


def test_copies_and_pickles_stay_accelerated() -> None:
    model, x = accelerate(Model()), batch()
    expected, stored = model(x), pickle.dumps(model, protocol=2)
    for other in pickle.loads(stored), copy.deepcopy(model):
        assert torch.equal(other(x), expected)
        assert {report.path for report in explain(other)} == {"packrnn"}
    # Users' files hold these names.
    assert b"packrnn.torch\nLSTM\n" in stored
    assert b"packrnn.torch._swapping\nnew_accelerated\n" in stored
    assert pickle.loads(pickle.dumps(ours("GRU", zoneout=0.5))).regularisers == {"zoneout": 0.5}


def test_regularisers_are_not_dropped_in_silence() -> None:
    model = nn.ModuleList([ours("GRU"), ours("GRU", weight_dropout=0.5)])
    with pytest.raises(ValueError, match="no weight_dropout"):
        restore(model)
    assert all(type(layer) is packrnn.torch.GRU for layer in model)


def test_a_module_that_has_run_can_be_freed() -> None:
    layer = ours("LSTM")
    layer(batch())[0].sum().backward()
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None


def test_only_a_module_is_taken() -> None:
    with pytest.raises(TypeError, match="found a list"):
        accelerate([nn.GRU(1, 1)])  # type: ignore[type-var]


def test_an_attribute_of_the_users_is_never_overwritten() -> None:
    model = nn.Sequential(nn.GRU(2, 2), nn.GRU(2, 2))
    vars(model[1])["regularisers"] = ["l2"]
    with pytest.raises(ValueError, match="regularisers"):
        packrnn.torch.accelerate(model)
    assert [type(layer) for layer in model] == [nn.GRU, nn.GRU]


def test_a_whole_model_loads_under_the_allowance_that_it_had_before(tmp_path: Path) -> None:
    model, x = packrnn.torch.accelerate(nn.Sequential(nn.GRU(5, 7))), batch()
    torch.save(model, tmp_path / "model.pt")
    with torch.serialization.safe_globals([nn.Sequential, nn.GRU]):
        loaded = torch.load(tmp_path / "model.pt", weights_only=True)
    assert torch.equal(loaded(x)[0], model(x)[0])
    assert packrnn.torch.explain(loaded)[0].path == "packrnn"
