"""Swapping packrnn into a model, and out again.

Only a module's class changes. Its parameters, hooks and attributes stay the very same objects.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils import parametrize

from ._layers import GRU, LSTM, RNN, Accelerated
from ._usage import USAGES

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model, *, int8: bool | None = None) -> Model:
    """Has every LSTM, GRU and RNN in `model` run on packrnn, and returns `model` itself.

    `int8` turns their products in int8 on or off. Those are only for inference.
    """
    kinds = nn.LSTM, nn.GRU, nn.RNN, Accelerated
    recurrent = [own for own in modules_of(model) if isinstance(own, kinds)]
    plain = [module for module in recurrent if not isinstance(module, Accelerated)]
    if any(hasattr(module, "regularisers") for module in plain):
        raise ValueError("a module has an attribute `regularisers`, and packrnn needs that name")
    for module in plain:
        change_class(module, accelerated_class)
        vars(module)["regularisers"] = {}
    if int8 is not None:
        for own in recurrent:
            vars(own)["_packrnn_int8"] = int8
    return model


def restore(model: Model) -> Model:
    """Undoes `accelerate`, makes packrnn's own modules PyTorch's too, and returns `model` itself.

    It refuses a module with regularisers, which PyTorch's layers would silently ignore. The layer-norm
    modules stay as they are.
    """
    ours = [
        own for own in modules_of(model) if isinstance(own, Accelerated) and not own._packrnn_cell
    ]
    for module in ours:
        if used := [name for name, p in module.regularisers.items() if p]:
            raise ValueError(
                f"PyTorch's layers have no {' or '.join(used)}; "
                "to go on without, first set the module's `regularisers` to {}"
            )
    for module in ours:
        # A user's own subclass of our module has no class to go back to.
        change_class(module, lambda own: vars(own).get("_plain_class", own))
        if not isinstance(module, Accelerated):
            del module.regularisers
        vars(module).pop("_packrnn_int8", None)
        USAGES.pop(module, None)
    return model


def modules_of(model: nn.Module) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, found a {type(model).__name__}")
    return list(model.modules())


def change_class(module: nn.Module, change: Callable[[type], type]) -> None:
    own = type(module)
    if parametrize.is_parametrized(module):
        # Its class is generated, holds the weights as properties, and is shared with deep copies.
        module.__class__ = type(own.__name__, (change(own.__bases__[0]),), dict(vars(own)))
    else:
        module.__class__ = change(own)


@cache
def accelerated_class(plain: type) -> type:
    ours = next(own for own in (LSTM, GRU, RNN) if issubclass(plain, own._plain_class))
    if plain is ours._plain_class:
        return ours

    def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
        return new_accelerated, (plain,), module.__getstate__()

    # In a user's subclass of PyTorch's module, `super().forward` now leads to ours.
    return type(plain.__name__, (plain, ours), {"_plain_class": plain, "__reduce_ex__": reduce})


def new_accelerated(plain: type) -> object:
    """Pickles call this by its name, so it must stay here."""
    return object.__new__(accelerated_class(plain))
