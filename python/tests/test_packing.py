"""`pack_padded_sequence` and `pad_packed_sequence`, against PyTorch's."""

import inspect
import itertools
from collections.abc import Callable
from types import ModuleType

import packrnn.torch
import pytest
import torch
from packrnn.torch import pack_padded_sequence, pad_packed_sequence
from support import LENGTHS, batch, loss
from torch import Tensor
from torch.nn.utils import rnn


def test_the_signatures_are_pytorchs() -> None:
    for name in "pack_padded_sequence", "pad_packed_sequence":
        ours, theirs = (inspect.signature(getattr(own, name)) for own in (packrnn.torch, rnn))
        assert [(p.name, p.default) for p in ours.parameters.values()] == [
            (p.name, p.default) for p in theirs.parameters.values()
        ]


@pytest.mark.parametrize("shape", [(6, 4), (6, 4, 3, 2), (9, 300, 128)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_two_derivatives_are_pytorchs(
    shape: tuple[int, ...], dtype: torch.dtype
) -> None:
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    lengths = torch.randint(1, shape[0], shape[1:2])

    def through(
        package: ModuleType, batch_first: bool, is_sorted: bool, total: int | None
    ) -> object:
        own = lengths.sort(descending=True)[0] if is_sorted else lengths
        padded = x.transpose(0, 1) if batch_first else x
        pack = package.pack_padded_sequence(padded, own, batch_first, is_sorted)
        pack = pack._replace(data=pack.data.square())
        again, counts = package.pad_packed_sequence(pack, batch_first, -2.0, total)
        (gradient,) = torch.autograd.grad(loss(again), x, create_graph=True)
        return pack, again, again.stride(), counts, gradient, torch.autograd.grad(loss(gradient), x)

    for case in itertools.product((False, True), (False, True), (None, 11)):
        torch.testing.assert_close(through(packrnn.torch, *case), through(rnn, *case))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("lengths", [[2, 0, 3, 0], [3, 1, 0, 0], [0, 0, 0, 0]])
@pytest.mark.parametrize("batch_first", [False, True])
def test_empty_sequences_keep_their_place(
    dtype: torch.dtype, lengths: list[int], batch_first: bool
) -> None:
    x = torch.arange(24).view(3, 4, 2).to(dtype)
    expected = x.masked_fill((torch.arange(3)[:, None] >= torch.tensor(lengths))[..., None], -1)
    if batch_first:
        x, expected = x.transpose(0, 1), expected.transpose(0, 1)
    pack = pack_padded_sequence(x, lengths, batch_first, lengths == sorted(lengths, reverse=True))
    padded, counts = pad_packed_sequence(pack, batch_first, -1, total_length=3)
    assert len(pack.data) == sum(lengths) and counts.tolist() == lengths
    torch.testing.assert_close(padded, expected)


MISTAKES: dict[str, Callable[[ModuleType, Tensor], object]] = {
    "unsorted": lambda own, x: own.pack_padded_sequence(x, LENGTHS),
    "too few lengths": lambda own, x: own.pack_padded_sequence(x, [2, 1]),
    "negative": lambda own, x: own.pack_padded_sequence(x, [2, 2, 1, -1]),
    "no steps": lambda own, x: own.pack_padded_sequence(x[:0], [1, 1, 1, 1]),
    "too short a total": lambda own, x: own.pad_packed_sequence(
        own.pack_padded_sequence(x, [4, 3, 2, 1]), total_length=3
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_errors_are_pytorchs(mistake: str) -> None:
    errors = []
    for package in packrnn.torch, rnn:
        with pytest.raises((ValueError, RuntimeError)) as caught:
            MISTAKES[mistake](package, batch())
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]
