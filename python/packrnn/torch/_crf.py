"""A linear-chain CRF, with the parameters and the calls of pytorch-crf."""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import PackedSequence

from .._native import CrfBatch, forbidden_by_bio
from ._exchange import Context, lend, uncompiled, why_watched
from ._packing import Lengths, are_packed_alike
from ._recurrence import refuse_extras
from ._tokens import Batch, Tokens, data_of, find_tokens


class CRF(nn.Module):
    """A linear-chain CRF over K tags, as `torchcrf.CRF`.

    Emissions are `[T, B, K]`, `[B, T, K]` with `batch_first`, or a `PackedSequence`. Tags have the same
    form, without the last axis. For a padded batch, `mask` or `lengths` says which tokens count. A mask
    may have gaps, and the tokens on either side of one are neighbours.

    `forbidden` lists pairs of tags, from and to, with None for a sequence's start or end. `bio` takes the
    tags' names, and forbids `I-X` after anything but `B-X` or `I-X`. Neither is in the state dict.

    It computes in f32 on the CPU. Other tensors are copied there, and results go back.
    """

    __module__ = "packrnn.torch"

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        forbidden: Iterable[tuple[int | None, int | None]] = (),
        bio: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        if num_tags < 1:
            raise ValueError(f"num_tags must be at least 1, not {num_tags}")
        if bio is not None and len(bio) != num_tags:
            raise ValueError(f"bio must have {num_tags} names, not {len(bio)}")
        self.num_tags, self.batch_first = num_tags, batch_first
        self.start_transitions = nn.Parameter(torch.empty(num_tags))
        self.end_transitions = nn.Parameter(torch.empty(num_tags))
        self.transitions = nn.Parameter(torch.empty(num_tags, num_tags))
        self._forbidden = table_of([*forbidden, *forbidden_by_bio(bio or [])], num_tags)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    @uncompiled
    def forward(
        self,
        emissions: Batch,
        tags: Batch,
        mask: Tensor | None = None,
        reduction: Literal["none", "sum", "mean", "token_mean"] = "sum",
        *,
        lengths: Lengths | None = None,
    ) -> Tensor:
        """The log-likelihood of `tags`. A loss is its negative."""
        tokens = self._tokens(emissions, mask, lengths)
        divisors = {
            "none": 1,
            "sum": 1,
            "mean": len(tokens.lengths),
            "token_mean": len(tokens.rows),
        }
        if reduction not in divisors:
            raise ValueError(f"reduction must be one of {', '.join(divisors)}, not {reduction!r}")
        own_tags = tokens.select(checked_tags(tags, emissions)).tolist()
        rows = on_cpu(tokens.select(data_of(emissions)))
        losses = Losses.apply(self._forbidden, tokens.lengths, own_tags, rows, *self._weights())
        likelihoods: Tensor = -losses.to(data_of(emissions).device, self.transitions.dtype)
        return (
            likelihoods if reduction == "none" else likelihoods.sum() / max(divisors[reduction], 1)
        )

    @uncompiled
    def decode(
        self, emissions: Batch, mask: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> list[list[int]]:
        """The likeliest tags of each sequence, by Viterbi's algorithm."""
        tokens = self._tokens(emissions, mask, lengths)
        tags = torch.from_numpy(self._batch(tokens, emissions).decode(torch.get_num_threads()))
        return [own.tolist() for own in tags.split(tokens.lengths)] if tokens.lengths else []

    @uncompiled
    def marginals(
        self, emissions: Batch, mask: Tensor | None = None, *, lengths: Lengths | None = None
    ) -> Batch:
        """Each token's probability of each tag, in the emissions' form. It has no gradient."""
        tokens, data = self._tokens(emissions, mask, lengths), data_of(emissions)
        found = torch.from_numpy(self._batch(tokens, emissions).marginals(torch.get_num_threads()))
        every = torch.zeros(data.shape, dtype=torch.float32, device="cpu")
        every.view(-1, self.num_tags)[tokens.rows] = found
        every = every.to(data.device, self.transitions.dtype)
        return emissions._replace(data=every) if isinstance(emissions, PackedSequence) else every

    def _weights(self) -> list[Tensor]:
        return [
            on_cpu(own) for own in (self.start_transitions, self.end_transitions, self.transitions)
        ]

    @torch.no_grad()
    def _batch(self, tokens: Tokens, emissions: Batch) -> CrfBatch:
        rows, weights = on_cpu(tokens.select(data_of(emissions))), self._weights()
        return CrfBatch(lend(rows), tokens.lengths, [lend(own) for own in weights], self._forbidden)

    def _tokens(self, emissions: Batch, mask: Tensor | None, lengths: Lengths | None) -> Tokens:
        if reason := why_watched():
            refuse_extras(["this CRF"], reason)
        shape, axes = data_of(emissions).shape, 1 if isinstance(emissions, PackedSequence) else 2
        if len(shape) != axes + 1 or shape[-1] != self.num_tags:
            raise ValueError(
                f"emissions must have {axes + 1} axes, the last of {self.num_tags}, not {list(shape)}"
            )
        return find_tokens(emissions, self.batch_first, mask, lengths)


def table_of(pairs: Sequence[tuple[int | None, int | None]], count: int) -> list[bool] | None:
    """The elements of a square table that marks `pairs`. Its last row and column stand for None."""
    table = [False] * (count + 1) ** 2
    for pair in pairs:
        if not all(tag is None or 0 <= tag < count for tag in pair):
            raise ValueError(f"a forbidden pair must hold None or tags below {count}, not {pair}")
        source, target = (count if tag is None else tag for tag in pair)
        table[source * (count + 1) + target] = True
    return table if pairs else None


def checked_tags(tags: Batch, emissions: Batch) -> Tensor:
    if isinstance(emissions, PackedSequence) and not (
        isinstance(tags, PackedSequence) and are_packed_alike(tags, emissions)
    ):
        raise ValueError(
            "tags must be packed as the emissions are, with the same lengths and order"
        )
    own, expected = data_of(tags), data_of(emissions).shape[:-1]
    if own.shape != expected or own.is_floating_point():
        raise ValueError(
            f"tags must be integers of shape {list(expected)}, not {own.dtype} of {list(own.shape)}"
        )
    return own


def on_cpu(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float32)


class Losses(torch.autograd.Function):
    """Its tensors are the emissions of all the tokens, one sequence after another, and the weights."""

    @staticmethod
    def forward(
        ctx: Context,
        forbidden: list[bool] | None,
        lengths: list[int],
        tags: list[int],
        *tensors: Tensor,
    ) -> Tensor:
        emissions, *weights = map(lend, tensors)
        ctx.batch, ctx.tags = CrfBatch(emissions, lengths, weights, forbidden), tags
        return torch.from_numpy(ctx.batch.losses(tags, torch.get_num_threads()))

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Context, d_losses: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.batch.gradients(ctx.tags, lend(d_losses), torch.get_num_threads())
        return None, None, None, *map(torch.from_numpy, gradients)
