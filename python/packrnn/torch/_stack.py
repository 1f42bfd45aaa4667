"""A module's layers: all in one call of the kernels, or one by one if dropout lies between them.

That dropout is PyTorch's own, so one seed gives the masks that `torch.nn` would draw.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ._recurrence import Call, Options, run_layers
from ._usage import Usage


class Settings(NamedTuple):
    """What holds for every layer in one call."""

    # Those that act in this call.
    regularisers: Mapping[str, float]
    precision: str
    extras: list[str]
    usage: Usage
    # A flag for each token, in the form of the input.
    resets: Tensor | PackedSequence | None


def options_of(
    module: nn.RNNBase, layers: range, regularisers: Mapping[str, float], precision: str
) -> Options:
    inputs, own = module.input_size, dict(regularisers)
    # Rust sees only `layers`, so a mask between them and the layer below is on their input.
    if layers.start > 0:
        inputs = (1 + module.bidirectional) * (module.proj_size or module.hidden_size)
        own["locked_input_dropout"] = own.get("locked_hidden_dropout", 0.0)
    if layers.stop < module.num_layers:
        own["locked_output_dropout"] = 0.0
    return Options(
        getattr(module, "_packrnn_cell", None) or module.mode.lower(),
        inputs,
        module.hidden_size,
        module.proj_size,
        len(layers),
        bool(module.bias),
        bool(module.bidirectional),
        list(own.items()),
        precision,
    )


def run_stack(
    module: nn.RNNBase,
    settings: Settings,
    weights: Sequence[Tensor],
    x: Tensor,
    state: Sequence[Tensor],
    batch_sizes: list[int],
    batch: int,
) -> tuple[Tensor, Sequence[Tensor]]:
    """As `run_layers`, for all of the module's layers."""
    regularisers, precision, extras, usage, resets = settings
    flags = None if resets is None else resets.data.to("cpu", torch.bool).numpy().tobytes()

    def call_for(layers: range) -> Call:
        seed = None
        if regularisers and module.training:
            seed = int(torch.randint(1 << 62, (), device="cpu"))
        options = options_of(module, layers, regularisers, precision)
        return Call(
            usage.networks[layers.start], options, batch_sizes, batch, seed, flags, extras, usage
        )

    count = module.num_layers
    if count == 1 or not module.training or module.dropout == 0:
        x, *final = run_layers(call_for(range(count)), x, state, weights)
        return x, final

    initial, per_layer = [part.chunk(count) for part in state], len(weights) // count
    finals = []
    for layer in range(count):
        if layer > 0:
            x = nn.functional.dropout(x, module.dropout)
        own_state = [part[layer] for part in initial]
        own_weights = weights[layer * per_layer : (layer + 1) * per_layer]
        x, *final = run_layers(call_for(range(layer, layer + 1)), x, own_state, own_weights)
        finals.append(final)
    return x, [torch.cat(parts) for parts in zip(*finals, strict=True)]
