"""PyTorch's recurrent layers, on packrnn's kernels.

`accelerate(model)` swaps them into a model, or `LSTM`, `GRU` and `RNN` take the place of `nn`'s.
`LayerNormLSTM`, `LayerNormGRU` and `CRF` are layers that PyTorch lacks.
"""

import torch

from .. import _native
from ._crf import CRF
from ._layer_norm import LayerNormGRU, LayerNormLSTM
from ._layers import GRU, LSTM, RNN
from ._packing import pack_padded_sequence, pad_packed_sequence
from ._report import Report, explain
from ._swapping import accelerate, restore

__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "RNN",
    "LayerNormGRU",
    "LayerNormLSTM",
    "Report",
    "accelerate",
    "explain",
    "pack_padded_sequence",
    "pad_packed_sequence",
    "restore",
]

_native.use_openmp_of(torch._C.__file__)
# A program that lets `torch.load` read PyTorch's three classes must still load its own saved model.
torch.serialization.add_safe_globals([LSTM, GRU, RNN])
