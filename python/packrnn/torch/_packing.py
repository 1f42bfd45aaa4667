"""Packing and padding. Each is the other's backward pass, so both take one pass over memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn
from torch.nn.utils.rnn import PackedSequence

from .._native import Padding
from ._exchange import Context, lend, uncompiled, why_unusable, why_watched

Lengths = Tensor | Sequence[int]


@uncompiled
def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """As PyTorch's, with a faster backward pass. Lengths may be zero."""
    if not why_watched():
        counts = torch.as_tensor(lengths, dtype=torch.int64, device="cpu")
        has_empty = not counts.all()
        if has_empty or suits_kernels(input):
            try:
                return pack(input, counts, batch_first, enforce_sorted)
            except ValueError:
                # PyTorch's function raises its own error, but would blame a length of zero.
                if has_empty:
                    raise
    as_given: Any = lengths
    return rnn.pack_padded_sequence(input, as_given, batch_first, enforce_sorted)


@uncompiled
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As PyTorch's, with a faster backward pass. Sequences may be empty."""
    if not why_watched() and (suits_kernels(sequence.data) or has_empty_sequences(sequence)):
        try:
            return pad(sequence, batch_first, padding_value, total_length)
        except (ValueError, OverflowError):
            # PyTorch's function raises its own error.
            pass
    return rnn.pad_packed_sequence(sequence, batch_first, padding_value, total_length)


def suits_kernels(tensor: Tensor) -> bool:
    return not why_unusable(tensor) and tensor.numel() > 0


def has_empty_sequences(sequence: PackedSequence) -> bool:
    """PyTorch's packs have none. In ours they are the indices beyond the first batch size."""
    indices = sequence.sorted_indices
    return indices is not None and len(indices) > sum(sequence.batch_sizes[:1].tolist())


def are_packed_alike(a: PackedSequence, b: PackedSequence) -> bool:
    """Whether their rows are the same tokens."""

    def order(own: PackedSequence) -> list[int]:
        if own.sorted_indices is None:
            return list(range(sum(own.batch_sizes[:1].tolist())))
        return own.sorted_indices.tolist()

    return torch.equal(a.batch_sizes, b.batch_sizes) and order(a) == order(b)


def pack(
    padded: Tensor, lengths: Lengths, batch_first: bool, enforce_sorted: bool
) -> PackedSequence:
    if padded.dim() < 2:
        raise ValueError(f"a padded batch has 2 axes or more, not {padded.dim()}")
    steps, batch = padded.shape[int(batch_first)], padded.shape[int(not batch_first)]
    counts = torch.as_tensor(lengths, dtype=torch.int64, device="cpu")
    if counts.shape != (batch,):
        raise ValueError(f"lengths has shape {list(counts.shape)}, but the batch is {batch}")
    # PyTorch's own sort breaks the ties, so that this pack can be paired with one of PyTorch's.
    falling, order = torch.sort(counts, descending=True)
    longest, shortest = (int(falling[0]), int(falling[-1])) if batch else (0, 0)
    if shortest < 0 or longest > steps:
        wrong = shortest if shortest < 0 else longest
        raise ValueError(f"a length of {wrong} is not from 0 to the padded length, {steps}")
    if enforce_sorted:
        if not torch.equal(counts, falling):
            raise ValueError("the lengths do not fall, and enforce_sorted is True")
        order = torch.arange(batch, device="cpu")
    batch_sizes = (falling > torch.arange(longest, device="cpu")[:, None]).sum(1)
    # Only the indices can tell how many sequences are empty.
    sorted_indices = None if enforce_sorted and shortest > 0 else order.to(padded.device)
    unsorted_indices = rnn.invert_permutation(sorted_indices)
    padding = padding_of(batch_sizes, unsorted_indices, steps)
    data = Pack.apply(padded, padding, batch_first)
    return PackedSequence(data, batch_sizes, sorted_indices, unsorted_indices)


def pad(
    sequence: PackedSequence, batch_first: bool, value: float, steps: int | None
) -> tuple[Tensor, Tensor]:
    data, batch_sizes, _, unsorted_indices = sequence
    padding = padding_of(
        batch_sizes, unsorted_indices, len(batch_sizes) if steps is None else steps
    )
    if batch_first and unsorted_indices is None:
        # These are the strides of PyTorch's result, on which a later `view` may depend.
        padded = Pad.apply(data, padding, False, value).transpose(0, 1)
    else:
        padded = Pad.apply(data, padding, batch_first, value)
    return padded, torch.tensor(padding.lengths, dtype=torch.int64, device="cpu")


def padding_of(batch_sizes: Tensor, unsorted_indices: Tensor | None, steps: int) -> Padding:
    indices = None if unsorted_indices is None else unsorted_indices.tolist()
    return Padding(batch_sizes.tolist(), indices, steps)


def padded_rows(padding: Padding, batch_first: bool, device: torch.device) -> Tensor:
    return torch.from_numpy(padding.rows(batch_first)).to(device)


class Pack(torch.autograd.Function):
    """Tensors that the kernels cannot read, such as ids, move by PyTorch's indexing."""

    @staticmethod
    def forward(ctx: Context, padded: Tensor, padding: Padding, batch_first: bool) -> Tensor:
        ctx.padding, ctx.batch_first = padding, batch_first
        if why_unusable(padded):
            rows = padded_rows(padding, batch_first, padded.device)
            return padded.reshape(-1, *padded.shape[2:]).index_select(0, rows)
        # The output of a `batch_first` layer is a transposed view, which need not be copied.
        if not padded.is_contiguous() and padded.transpose(0, 1).is_contiguous():
            padded, batch_first = padded.transpose(0, 1), not batch_first
        return torch.from_numpy(padding.pack(lend(padded), batch_first, torch.get_num_threads()))

    @staticmethod
    @uncompiled
    def backward(ctx: Context, *d_data: Tensor) -> tuple[Tensor, None, None]:
        return Pad.apply(d_data[0], ctx.padding, ctx.batch_first, 0.0), None, None


class Pad(torch.autograd.Function):
    """As `Pack`, the other way."""

    @staticmethod
    def forward(
        ctx: Context, data: Tensor, padding: Padding, batch_first: bool, value: float
    ) -> Tensor:
        ctx.padding, ctx.batch_first = padding, batch_first
        if why_unusable(data):
            rows, axes = padded_rows(padding, batch_first, data.device), padding.axes(batch_first)
            padded = data.new_full((*axes, *data.shape[1:]), value)
            padded[rows // axes[1], rows % axes[1]] = data
            return padded
        threads = torch.get_num_threads()
        return torch.from_numpy(padding.pad(lend(data), batch_first, value, threads))

    @staticmethod
    @uncompiled
    def backward(ctx: Context, *d_padded: Tensor) -> tuple[Tensor, None, None, None]:
        return Pack.apply(d_padded[0], ctx.padding, ctx.batch_first), None, None, None
