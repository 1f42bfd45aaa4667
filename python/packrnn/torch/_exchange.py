"""Which tensors the kernels can take, and how they get them."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

FLOAT32 = (torch.float32,)

# What an autograd function keeps for its backward pass. It takes any attribute.
Context: TypeAlias = Any

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Keeps `torch.compile` out of a function. PyTorch's own decorator would hide its types."""
    return cast(Function, torch.compiler.disable(function))


def why_watched() -> str | None:
    """What is watching PyTorch's operators, and would miss work that is done outside them."""
    if torch.compiler.is_exporting():
        return "the model is being exported"
    if torch.jit.is_tracing():
        return "the model is being traced"
    if torch._C._are_functorch_transforms_active():
        return "a transform of torch.func is active"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation is active"
    if torch._C._len_torch_dispatch_stack() > 0:
        return "a TorchDispatchMode is active"
    return None


def why_unusable(tensor: object, dtypes: tuple[torch.dtype, ...] = FLOAT32) -> str | None:
    """Why the kernels cannot read `tensor`, as the end of a sentence about it."""
    if type(tensor) is not Tensor and type(tensor) is not nn.Parameter:
        return f"is a {type(tensor).__name__}, not a plain tensor"
    if not tensor.is_cpu:
        return f"is on {tensor.device}, not on the CPU"
    if tensor.dtype not in dtypes:
        return f"is {tensor.dtype}, not {torch.float32}"
    # A batched gradient has no storage, and the zeros of a derivative may have no address.
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    if not is_dense or not torch._C._has_storage(tensor) or tensor._is_zerotensor():
        return "is not a dense array in memory"
    return None


def lend(tensor: Tensor) -> object:
    """The capsule through which Rust reads `tensor`. Only one that is not contiguous is copied."""
    # DLPack would drop a minus sign that PyTorch has not applied yet.
    return to_dlpack(tensor.resolve_neg().contiguous())
