"""A module's `forward`: PyTorch's forms of input and output, and the choice of who runs it.

A call that is beyond the kernels raises `Unsuitable` here, and bad input a `ValueError`. Either way
PyTorch's own code then gets the call, and so the user gets its result or its error.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .._native import has_bf16
from ._exchange import FLOAT32, uncompiled, why_unusable, why_watched
from ._packing import Lengths, are_packed_alike, has_empty_sequences, pack, pad
from ._recurrence import refuse_extras
from ._stack import Settings, run_stack
from ._usage import usage_of

# From this size, reading the weights takes more of a step's time than Python does.
LARGE_UNITS = 512


class Unsuitable(Exception):
    """A call may be right, but is not one for the kernels."""


def acting(regularisers: Mapping[str, float], training: bool) -> dict[str, float]:
    """Dropout acts only in training, and zoneout always."""
    return {
        name: p for name, p in regularisers.items() if p and (training or "dropout" not in name)
    }


@uncompiled
def forward_on_kernels(
    module: nn.RNNBase,
    regularisers: Mapping[str, float],
    int8: bool,
    extras: list[str],
    input: Tensor | PackedSequence,
    hx: object,
    lengths: Lengths | None,
    resets: Tensor | PackedSequence | None,
) -> tuple[Any, Any] | None:
    """The module's result, or None if PyTorch's own code is to give it.

    `extras` names what the call uses and PyTorch's layers lack.
    """
    usage = usage_of(module)
    try:
        if reason := why_watched():
            raise Unsuitable(reason)
        if isinstance(input, PackedSequence) and has_empty_sequences(input):
            extras.append("empty sequences")
        settings = Settings(regularisers, precision_for(int8), extras, usage, resets)
        output, state = forward(module, settings, input, hx, lengths)
    except Unsuitable as refusal:
        reason = str(refusal)
    except (ValueError, OverflowError) as error:
        if extras:
            raise
        reason = str(error)
    else:
        usage.note("packrnn", f"it ran in {settings.precision} on the CPU")
        return output, tuple(state) if module.mode == "LSTM" else state[0]
    refuse_extras(extras, reason)
    usage.note("pytorch", reason)
    return None


def precision_for(int8: bool) -> str:
    if not torch.is_autocast_enabled("cpu"):
        return "int8" if int8 else "f32"
    if int8:
        raise Unsuitable("autocast asks for another precision")
    if (dtype := torch.get_autocast_dtype("cpu")) is not torch.bfloat16:
        raise Unsuitable(f"autocast asks for {dtype}")
    if not has_bf16():
        raise Unsuitable("autocast asks for bf16, which needs AVX-512's bf16 extension")
    return "bf16"


def checked(name: str, tensor: object, dtypes: tuple[torch.dtype, ...] = FLOAT32) -> Tensor:
    if reason := why_unusable(tensor, dtypes):
        raise Unsuitable(f"{name} {reason}")
    return cast(Tensor, tensor)


def forward(
    module: nn.RNNBase,
    settings: Settings,
    input: Tensor | PackedSequence,
    hx: object,
    lengths: Lengths | None,
) -> tuple[Tensor | PackedSequence, Sequence[Tensor]]:
    check_resets(settings.resets, input)
    dtypes = (torch.float32, torch.bfloat16) if settings.precision == "bf16" else FLOAT32
    is_pack = isinstance(input, PackedSequence)
    data = checked("the input", input.data if is_pack else input, dtypes)
    if hx is not None and module.mode == "LSTM":
        if not isinstance(hx, tuple | list) or len(hx) != 2:
            raise ValueError("the state of an LSTM is not a pair of h and c")
        state = [checked("h_0", hx[0], dtypes), checked("c_0", hx[1], dtypes)]
    else:
        state = [] if hx is None else [checked("h_0", hx, dtypes)]
    if settings.precision != "bf16":
        return forward_in_f32(module, settings, input, state, lengths)

    # The kernels round for themselves. The result gets the type that PyTorch's would have: its
    # GRU and its packed LSTM end a step in operations that autocast leaves alone.
    stays_f32 = module.mode == "GRU" or (module.mode == "LSTM" and is_pack and not module.proj_size)
    dtype = data.dtype if stays_f32 else torch.bfloat16
    state = [part.float() for part in state]
    output, final = forward_in_f32(module, settings, input.float(), state, lengths)
    return output.to(dtype), [part.to(dtype) for part in final]


def check_resets(resets: object, input: Tensor | PackedSequence) -> None:
    if resets is None:
        return
    if isinstance(input, PackedSequence):
        if not isinstance(resets, PackedSequence) or not are_packed_alike(resets, input):
            raise ValueError(
                "resets must be packed as the input is, with the same lengths and order"
            )
        resets, input = resets.data, input.data
    if not isinstance(resets, Tensor) or resets.shape != input.shape[:-1]:
        found = (
            f"one of {list(resets.shape)}"
            if isinstance(resets, Tensor)
            else f"a {type(resets).__name__}"
        )
        raise ValueError(f"resets must be a tensor of shape {list(input.shape[:-1])}, not {found}")


def forward_in_f32(
    module: nn.RNNBase,
    settings: Settings,
    input: Tensor | PackedSequence,
    state: Sequence[Tensor],
    lengths: Lengths | None,
) -> tuple[Tensor | PackedSequence, Sequence[Tensor]]:
    if isinstance(input, PackedSequence):
        if lengths is not None:
            raise ValueError("the input is a PackedSequence, which has lengths of its own")
        return forward_packed(module, settings, input, state)
    resets = cast(Tensor | None, settings.resets)
    if lengths is not None:
        if input.dim() != 3:
            raise ValueError(f"the input is not a padded batch, but has shape {list(input.shape)}")
        if torch.as_tensor(lengths).remainder(1).any():
            raise ValueError(f"lengths must be whole numbers of steps, not {lengths}")
        packed = pack(input, lengths, module.batch_first, enforce_sorted=False)
        if resets is not None:
            settings = settings._replace(resets=pack(resets, lengths, module.batch_first, False))
        output, state = forward_packed(module, settings, packed, state)
        return pad(output, module.batch_first, 0.0, input.shape[int(module.batch_first)])[0], state
    if input.dim() == 2:
        state = [part.unsqueeze(min(1, part.dim())) for part in state]
        steps, state = forward_time_major(module, settings, input.unsqueeze(1), state)
        return steps.squeeze(1), [part.squeeze(1) for part in state]
    if input.dim() != 3:
        raise ValueError(f"the input has {input.dim()} axes, not 2 or 3")
    if module.batch_first:
        settings = settings._replace(resets=None if resets is None else resets.T)
        steps, state = forward_time_major(module, settings, input.transpose(0, 1), state)
        # In place, as in PyTorch: a view could not be detached in place, or always be edited.
        return steps.transpose_(0, 1), state
    return forward_time_major(module, settings, input, state)


def forward_time_major(
    module: nn.RNNBase, settings: Settings, input: Tensor, state: Sequence[Tensor]
) -> tuple[Tensor, Sequence[Tensor]]:
    steps, batch, _ = input.shape
    if steps == 0 or (batch == 0 and not settings.extras):
        raise ValueError("the input is empty")
    if steps * batch == 1 and not settings.extras and is_slow_for_one_token(module):
        raise Unsuitable("for one token, checking the weights costs more than PyTorch's whole step")
    check_state(module, state, batch)
    batch_sizes = [batch] * steps if batch else []
    return run_stack(module, settings, weights_of(module), input, state, batch_sizes, batch)


def is_slow_for_one_token(module: nn.RNNBase) -> bool:
    """PyTorch's step reads the weights once, and ours three times. Only its LSTM is slower still."""
    return module.mode != "LSTM" and module.hidden_size >= LARGE_UNITS


def forward_packed(
    module: nn.RNNBase, settings: Settings, input: PackedSequence, state: Sequence[Tensor]
) -> tuple[PackedSequence, Sequence[Tensor]]:
    data, sizes, sorted_indices, unsorted_indices = input
    if data.dim() != 2 or sizes.dim() != 1 or sizes.dtype is not torch.int64:
        raise ValueError("the pack does not hold rows of features, and a list of batch sizes")
    batch_sizes = sizes.tolist()
    if not batch_sizes and not settings.extras:
        raise ValueError("the input is empty")
    batch = sum(batch_sizes[:1]) if sorted_indices is None else len(sorted_indices)
    check_state(module, state, batch)
    if sorted_indices is not None:
        state = [part.index_select(1, sorted_indices) for part in state]
    data, state = run_stack(module, settings, weights_of(module), data, state, batch_sizes, batch)
    if unsorted_indices is not None:
        state = [part.index_select(1, unsorted_indices) for part in state]
    return PackedSequence(data, sizes, sorted_indices, unsorted_indices), state


def check_state(module: nn.RNNBase, state: Sequence[Tensor], batch: int) -> None:
    count = module.num_layers * (1 + module.bidirectional)
    widths = module.proj_size or module.hidden_size, module.hidden_size
    for name, part, width in zip(("h_0", "c_0"), state, widths, strict=False):
        if part.shape != (count, batch, width):
            raise ValueError(f"{name} has shape {list(part.shape)}, not {[count, batch, width]}")


def weights_of(module: nn.RNNBase) -> list[Tensor]:
    """The tensors that PyTorch would use now, after any hook or parametrization has made them."""
    module._update_flat_weights()
    names, weights = module._flat_weights_names, module._flat_weights
    return [checked(name, weight) for name, weight in zip(names, weights, strict=True)]
