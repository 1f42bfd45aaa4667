"""The three modules. Each is PyTorch's, with another `forward`."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils.rnn import PackedSequence

from .._native import check_options
from ._forward import acting, forward_on_kernels
from ._packing import Lengths
from ._recurrence import refuse_extras
from ._stack import options_of


class Accelerated(nn.RNNBase):
    """It comes just before PyTorch's class among a module's bases."""

    _plain_class: ClassVar[type[nn.RNNBase]]
    """The class that this one stands in for."""

    regularisers: dict[str, float]
    """The probability of each regulariser that is in use, by its keyword. It can be changed."""

    _packrnn_int8 = False
    """Set by `accelerate`."""

    _packrnn_cell: ClassVar[str | None] = None
    """The cell's name in Rust, if PyTorch lacks it."""

    def __init__(
        self,
        *args: Any,  # noqa: ANN401 (they go to PyTorch's constructor)
        weight_dropout: float = 0.0,
        locked_input_dropout: float = 0.0,
        locked_hidden_dropout: float = 0.0,
        locked_output_dropout: float = 0.0,
        state_dropout: float = 0.0,
        zoneout: float = 0.0,
        cell_zoneout: float = 0.0,
        **kwargs: Any,  # noqa: ANN401
    ) -> None:
        super().__init__(*args, **kwargs)
        given = {
            "weight_dropout": weight_dropout,
            "locked_input_dropout": locked_input_dropout,
            "locked_hidden_dropout": locked_hidden_dropout,
            "locked_output_dropout": locked_output_dropout,
            "state_dropout": state_dropout,
            "zoneout": zoneout,
            "cell_zoneout": cell_zoneout,
        }
        self.regularisers = {name: p for name, p in given.items() if p != 0}
        if self.regularisers:
            check_options(options_of(self, range(self.num_layers), self.regularisers, "f32"))

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Tensor | tuple[Tensor, Tensor] | None = None,
        lengths: Lengths | None = None,
        resets: Tensor | PackedSequence | None = None,
    ) -> tuple[Any, Any]:
        """As PyTorch's. With `lengths`, a padded batch gives what its pack would, padded with zeros.

        `resets` has a flag for each token of the input. Where it is true, the state becomes zeros first.
        """
        regularisers = acting(self.regularisers, self.training)
        given = (("lengths", lengths), ("resets", resets))
        named = {name: value for name, value in given if value is not None}
        if isinstance(input, Proxy):
            # `fx.symbolic_trace` takes only torch's own classes as single nodes.
            tracer: Any = input.tracer
            name = tracer.path_of_module(self)
            return tracer.create_proxy("call_module", name, (input, hx), named)
        extras = extras_of(self, [*regularisers, *named])
        if torch.compiler.is_dynamo_compiling() and torch.compiler.is_exporting():
            # A strict export traces this very code, and cannot leave its graph for the call below.
            refuse_extras(extras, "the model is being exported")
            return super().forward(input, hx)
        result = forward_on_kernels(
            self, regularisers, self._packrnn_int8, extras, input, hx, lengths, resets
        )
        return super().forward(input, hx) if result is None else result

    def extra_repr(self) -> str:
        own = [f"{name}={p}" for name, p in self.regularisers.items()]
        own += ["int8=True"] if self._packrnn_int8 else []
        return ", ".join([super().extra_repr(), *own])

    def __prepare_scriptable__(self) -> nn.RNNBase:
        """TorchScript compiles PyTorch's own class, with the same parameters."""
        refuse_extras(extras_of(self, self.regularisers), "TorchScript is compiling the model")
        plain = object.__new__(vars(type(self)).get("_plain_class", type(self)))
        plain.__dict__ = self.__dict__
        return plain


def extras_of(module: Accelerated, others: Iterable[str]) -> list[str]:
    """What the module uses and PyTorch's layers lack, after `others` of that kind."""
    extras = [*others, "int8"] if module._packrnn_int8 else [*others]
    return [*extras, "layer norm"] if module._packrnn_cell else extras


class LSTM(Accelerated, nn.LSTM):
    """`nn.LSTM`, which also takes the regularisers' keywords, `lengths` and `resets`."""

    # Pickles name the class, so it goes by its public place.
    __module__ = "packrnn.torch"
    _plain_class = nn.LSTM


class GRU(Accelerated, nn.GRU):
    """`nn.GRU`, which also takes the regularisers' keywords, `lengths` and `resets`."""

    __module__ = "packrnn.torch"
    _plain_class = nn.GRU


class RNN(Accelerated, nn.RNN):
    """`nn.RNN`, which also takes the regularisers' keywords, `lengths` and `resets`."""

    __module__ = "packrnn.torch"
    _plain_class = nn.RNN
