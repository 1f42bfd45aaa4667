"""Where the real tokens of a padded or a packed batch lie."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ._packing import Lengths, pad

Batch = Tensor | PackedSequence


class Tokens(NamedTuple):
    # The row of each token, one sequence after another, once the batch's leading axes are one.
    rows: Tensor
    lengths: list[int]
    # How many axes of the batch number its tokens.
    axes: int

    def select(self, data: Tensor) -> Tensor:
        return data.flatten(0, self.axes - 1).index_select(0, self.rows.to(data.device))


def data_of(batch: Batch) -> Tensor:
    if not isinstance(batch, Tensor | PackedSequence):
        raise TypeError(f"expected a tensor or a PackedSequence, found a {type(batch).__name__}")
    return batch.data if isinstance(batch, PackedSequence) else batch


def find_tokens(
    batch: Batch, batch_first: bool, mask: Tensor | None, lengths: Lengths | None
) -> Tokens:
    if isinstance(batch, PackedSequence):
        if mask is not None or lengths is not None:
            raise ValueError("a PackedSequence has lengths of its own, and takes no mask")
        numbers = batch._replace(data=torch.arange(len(batch.data), device="cpu"))
        rows, counts = pad(numbers, True, -1, None)
        return Tokens(rows[rows >= 0], counts.tolist(), 1)

    leading = batch.shape[:2]
    rows = torch.arange(leading.numel(), device="cpu").view(leading)
    rows = rows if batch_first else rows.T
    if mask is not None:
        if lengths is not None:
            raise ValueError("give a mask or lengths, not both")
        if data_of(mask).shape != leading:
            raise ValueError(f"the mask must have shape {list(leading)}, not {list(mask.shape)}")
        is_real = (mask if batch_first else mask.T).to("cpu", torch.bool)
    else:
        is_real = mask_of(lengths, *rows.shape)
    return Tokens(rows[is_real], is_real.sum(1).tolist(), 2)


def mask_of(lengths: Lengths | None, batch: int, steps: int) -> Tensor:
    own = torch.as_tensor([steps] * batch if lengths is None else lengths, device="cpu")
    if own.shape != (batch,) or ((own < 0) | (own > steps) | (own % 1 != 0)).any():
        raise ValueError(
            f"lengths must be {batch} whole numbers from 0 to {steps}, not {own.tolist()}"
        )
    return torch.arange(steps, device="cpu") < own[:, None]
