"""The layer-norm LSTM and GRU, which PyTorch lacks."""

from typing import Any, ClassVar

from torch import nn

from .._native import check_options
from ._layers import Accelerated
from ._stack import options_of


class LayerNormBase(Accelerated):
    """`nn.RNNBase` makes the usual four parameters of each direction, and this class adds the others."""

    _mode: ClassVar[str]
    _added: ClassVar[tuple[str, ...]]
    """The added parameters, in the order that Rust has them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401 (they go to the bases)
        super().__init__(self._mode, *args, **kwargs)
        check_options(options_of(self, range(self.num_layers), self.regularisers, "f32"))
        for names in self._all_weights:
            ending, bias = names[0].removeprefix("weight_ih"), getattr(self, names[-1])
            for name in self._added:
                size = self.hidden_size if name.endswith("_cell") else len(bias)
                setattr(self, name + ending, nn.Parameter(bias.new_empty(size)))
                names.append(name + ending)
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self._init_flat_weights()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Weights and biases are drawn as PyTorch's are, and gains start at one."""
        super().reset_parameters()
        for name, parameter in self.named_parameters():
            if name.startswith("gain"):
                nn.init.ones_(parameter)

    def flatten_parameters(self) -> None:
        """cuDNN has no such layer, so there is nothing to lay out for it."""


class LayerNormLSTM(LayerNormBase):
    """An LSTM with a layer norm on each of its two products and one on its cell state, as in Haste.

    It is made and called as `packrnn.torch.LSTM` is. It needs biases, and has no projection.
    """

    # Pickles name the class, so it goes by its public place.
    __module__ = "packrnn.torch"
    _mode, _packrnn_cell = "LSTM", "layer_norm_lstm"
    _added = ("gain_ih", "gain_hh", "gain_cell", "bias_cell")


class LayerNormGRU(LayerNormBase):
    """A GRU with a layer norm on each of its two products, as in Haste.

    It is made and called as `packrnn.torch.GRU` is. It needs biases.
    """

    __module__ = "packrnn.torch"
    _mode, _packrnn_cell = "GRU", "layer_norm_gru"
    _added = ("gain_ih", "gain_hh")
