"""Comparing a module of ours with PyTorch's own, which runs in f64."""

import copy
import subprocess
import sys
import textwrap
from collections.abc import Callable
from typing import Any, TypeAlias

import packrnn.torch
import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.utils import _pytree as tree

Layer: TypeAlias = Any

each_kind = pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
# Sorting them is a permutation that is not its own inverse.
LENGTHS = [3, 6, 1, 5]


def ours(kind: str, **options: object) -> Layer:
    settings = {"input_size": 5, "hidden_size": 7, "num_layers": 2, "bidirectional": True}
    return getattr(packrnn.torch, kind)(**settings | options)


def batch() -> Tensor:
    return torch.randn(6, 4, 5)


def packed(x: Tensor) -> rnn.PackedSequence:
    return rnn.pack_padded_sequence(x, LENGTHS, enforce_sorted=False)


def floats(result: object) -> list[Tensor]:
    # Older versions of PyTorch do not look inside a pack.
    leaves = [t.data if isinstance(t, rnn.PackedSequence) else t for t in tree.tree_leaves(result)]
    return [t for t in leaves if isinstance(t, Tensor) and t.is_floating_point()]


def loss(result: object) -> Tensor:
    """A sum whose gradient varies from position to position."""
    terms = [(t.flatten() - torch.arange(t.numel()) % 11).cos().sum() for t in floats(result)]
    return torch.stack(terms).sum()


def observed(model: nn.Module, x: Tensor, use: Callable[[Layer, Tensor], object]) -> list[Any]:
    """The result of `use`, and the gradients of the input and the parameters."""
    x = x.clone().requires_grad_()
    result = use(model, x)
    if (total := loss(result)).requires_grad:
        total.backward()
    return [*floats(result), x.grad, *(p.grad for p in model.parameters())]


def assert_close(got: object, expected: object) -> None:
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, check_dtype=False)


def assert_as_pytorch(
    model: nn.Module, use: Callable[[Layer, Tensor], object], path: str = "packrnn"
) -> None:
    """`use` gives what it gives on PyTorch's modules, and runs on `path`."""
    x, reference = batch(), packrnn.torch.restore(copy.deepcopy(model)).double()
    assert_close(observed(model, x, use), observed(reference, x.double(), use))
    for report in packrnn.torch.explain(model):
        assert report.path == path, report
        assert path == "pytorch" or report.pytorch_calls == 0, report


def run_python(script: str) -> str:
    """The output of a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout
