"""One call of the kernels, with its gradients.

A state is a list: empty for zeros, or else `h` and, for an LSTM, `c`. Each is `[L·D, B, width]`, for
L layers, D directions and B sequences from the longest to the shortest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._native import Network, Record
from ._exchange import Context, lend, uncompiled, why_unusable, why_watched
from ._usage import Usage


class Options(NamedTuple):
    """All that the layers' copy in Rust depends on, apart from the weights."""

    cell: str
    input_size: int
    hidden_size: int
    proj_size: int
    layers: int
    bias: bool
    bidirectional: bool
    regularisers: list[tuple[str, float]]
    precision: str

    def state_widths(self) -> list[int]:
        hidden = self.proj_size or self.hidden_size
        return [hidden, self.hidden_size] if self.cell.endswith("lstm") else [hidden]


class Call(NamedTuple):
    """All of a call that is not a tensor."""

    network: Network
    options: Options
    batch_sizes: list[int]
    # B. It exceeds `batch_sizes[0]` if some sequences are empty.
    batch: int
    # Of the regularisers' masks, in training.
    seed: int | None
    # A byte for each token, which is not zero where the state restarts.
    resets: bytes | None
    # The names of what the call uses and PyTorch's layers lack.
    extras: list[str]
    usage: Usage

    def zero_state(self) -> list[Tensor]:
        leading = self.options.layers * (1 + self.options.bidirectional), self.batch
        return [
            torch.zeros(*leading, width, dtype=torch.float32, device="cpu")
            for width in self.options.state_widths()
        ]


def refuse_extras(extras: Sequence[str], reason: str) -> None:
    """Raises unless PyTorch's own code can take a call over."""
    if extras:
        raise RuntimeError(
            f"only packrnn's kernels have {' and '.join(extras)}, "
            f"and they cannot run this call, since {reason}"
        )


def run_layers(
    call: Call, input: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The output and then the final state. `input` is `[N, I]` in packed order, or `[T, B, I]`."""
    if not torch.is_grad_enabled() or not any(t.requires_grad for t in (input, *state, *weights)):
        return run_kernels(call, input, state, weights, trained=None)[0]
    if call.options.precision == "int8":
        raise RuntimeError(
            "int8 is only for inference: call the model under torch.no_grad(), "
            "or train after accelerate(model, int8=False)"
        )
    if not weights[0].requires_grad:
        # PyTorch saves the input only for that weight's gradient, and so allows `x += layer(x)[0]`.
        input = input.clone()
    return Recurrence.apply(call, len(state), input.contiguous(), *state, *weights)


def run_kernels(
    call: Call,
    input: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    trained: Sequence[bool] | None,
) -> tuple[list[Tensor], Record | None]:
    """There is a record if `trained` is given, which says which weights need gradients."""
    lent = lend(input), [lend(part) for part in state], [lend(weight) for weight in weights]
    results, record = call.network.forward(call, *lent, trained, torch.get_num_threads())
    return [torch.from_numpy(result) for result in results], record


class Recurrence(torch.autograd.Function):
    """Its tensors are the input, the `parts` of the initial state, and the weights."""

    @staticmethod
    def forward(ctx: Context, call: Call, parts: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        trained = ctx.needs_input_grad[3 + parts :]
        results, record = run_kernels(call, *split(tensors, parts), trained)
        # The record rides on a saved tensor's storage. So it is freed with the graph, and
        # checkpointing drops it and brings a new one, as it does with PyTorch's activations.
        carrier = torch.empty(1, device="cpu")
        vars(carrier.untyped_storage())["record"] = record
        ctx.save_for_backward(carrier, *tensors)
        ctx.call, ctx.parts = call, parts
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @uncompiled
    def backward(ctx: Context, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        call, parts, wanted = ctx.call, ctx.parts, ctx.needs_input_grad[2:]
        carrier, *tensors = ctx.saved_tensors
        if reason := why_not_backward(d_results):
            refuse_extras(call.extras, reason)
            call.usage.note("pytorch", reason)
            return None, None, *backward_in_torch(call, tensors, parts, wanted, d_results)

        input, state, weights = split(tensors, parts)
        input = input.resolve_neg().contiguous()
        record = vars(carrier.untyped_storage()).pop("record", None)
        # An earlier backward pass has used the record up, or a hook has moved the saved tensors.
        if record is None or not record.is_usable_with(lend(input)):
            _, record = run_kernels(call, input, state, weights, wanted[1 + parts :])
        assert record is not None
        d_input, d_state, d_weights = record.backward(
            lend(input),
            None if d_results[0] is None else lend(d_results[0]),
            [lend(part) for part in with_zeros(call, d_results[1:])],
            wanted[0],
            torch.get_num_threads(),
        )
        gradients = d_input, *d_state[:parts], *d_weights
        return None, None, *(None if d is None else torch.from_numpy(d) for d in gradients)


def split(
    tensors: Sequence[Tensor], parts: int
) -> tuple[Tensor, Sequence[Tensor], Sequence[Tensor]]:
    """The input, the state and the weights."""
    return tensors[0], tensors[1 : 1 + parts], tensors[1 + parts :]


def with_zeros(call: Call, d_state: Sequence[Tensor | None]) -> list[Tensor]:
    """The gradient of a state, with all of its parts or none."""
    given = [part for part in d_state if part is not None]
    if len(given) in (0, len(d_state)):
        return given
    return [zero if d is None else d for d, zero in zip(d_state, call.zero_state(), strict=True)]


def why_not_backward(d_results: Sequence[Tensor | None]) -> str | None:
    if torch.is_grad_enabled():
        return "create_graph=True asks for a second derivative"
    for d in d_results:
        if d is not None and (reason := why_unusable(d)):
            return f"a gradient {reason}"
    return why_watched()


def backward_in_torch(
    call: Call,
    tensors: Sequence[Tensor],
    parts: int,
    wanted: Sequence[bool],
    d_results: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Runs the layers again on PyTorch's operators, and takes the gradients of that."""
    options, create_graph = call.options, torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # The state may come from these same weights, at an earlier step. With aliases, the
        # gradients stop here and that step is not counted twice.
        aliases = [tensor.view_as(tensor) for tensor in tensors]
        input, state, weights = split(aliases, parts)
        state = state or call.zero_state()
        rows, *final = getattr(torch, options.cell)(
            input.flatten(0, -2),
            torch.tensor(call.batch_sizes, device="cpu"),
            state if options.cell == "lstm" else state[0],
            weights,
            has_biases=options.bias,
            num_layers=options.layers,
            dropout=0.0,
            train=True,
            bidirectional=options.bidirectional,
        )
        results = rows.unflatten(0, input.shape[:-1]), *final
    used = [(y, d) for y, d in zip(results, d_results, strict=True) if d is not None]
    sources = [alias for alias, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
    if not used:
        return [None] * len(wanted)
    outputs, d_outputs = zip(*used, strict=True)
    found = torch.autograd.grad(
        outputs, sources, d_outputs, create_graph=create_graph, allow_unused=True
    )
    each = iter(found)
    return [next(each) if is_wanted else None for is_wanted in wanted]
