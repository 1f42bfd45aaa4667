"""Fixtures for the less common operations, for those on windows and over time, and for CTC."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .operations import LENGTHS, TARGETS, Case, differentiate, each

CTC_FRAMES = [30, 7, 1, 3, 12, 2]
CTC_TARGETS = [[1, 2, 2, 3, 1, 1, 1, 3, 2, 1, 3], [3, 3], [], [1, 1], [2], [3, 3]]


def functions() -> Iterator[Case]:
    case, cube = differentiate, [2, 3, 4]
    activations: dict[str, Callable[[Tensor], Tensor]] = {
        "softplus": F.softplus,
        "log_sigmoid": F.logsigmoid,
        "gelu": F.gelu,
        "silu": F.silu,
        "leaky_relu": partial(F.leaky_relu, negative_slope=0.2),
        "neg": torch.neg,
    }
    for name, f in activations.items():
        yield case(name, lambda x, f=f: f(3 * x), [5, 7])
    for name, axis in itertools.product(("amin", "logsumexp", "cumsum"), range(3)):
        yield case(f"{name}{axis}", partial(getattr(torch, name), dim=axis), cube)
    for axis in range(3):
        yield case(f"topk{axis}", lambda x, axis=axis: x.topk(2, axis).values, cube)
    yield case("chunk", lambda x: x.chunk(4, 2)[3] * x.chunk(4, 2)[1], cube)
    yield case("if_else", partial(torch.where, TARGETS > 1), [4, 1, 3], [2, 1])
    yield case("expression", lambda a, b: (1 - a.sigmoid()) * -b / 2 + 3 / b.exp(), cube, [4])


def linear_recurrence(is_reverse: bool, a: Tensor, b: Tensor, initial: Tensor) -> Tensor:
    sequences = []
    for index, length in enumerate(LENGTHS):
        h, outputs = initial[index], {}
        for step in reversed(range(length)) if is_reverse else range(length):
            outputs[step] = h = a[index, step] * h + b[index, step]
        sequences.append(torch.stack([outputs[step] for step in range(length)]))
    return pad_sequence(sequences, True)


def over_time() -> Iterator[Case]:
    case, padded = differentiate, [4, 5, 3]
    by_sequence: dict[str, Callable[[Tensor], Tensor]] = {
        "later": lambda x: F.pad(x, (0, 0, 2, 0))[:-2],
        "earlier": lambda x: F.pad(x, (0, 0, 0, 1))[1:],
        "join_in_time": lambda x: torch.cat((x, x[1:])),
        "max_pool": lambda x: F.max_pool1d(x.T, 3, 2, 1).T,
        "dilated_max_pool": lambda x: F.max_pool1d(F.pad(x.T, (2, 0), value=-1e9), 2, 1, 0, 2).T,
        "mean_pool": lambda x: F.avg_pool1d(x.T, 2, 1, 1, count_include_pad=False).T,
    }
    for name, f in by_sequence.items():
        yield case(name, each(f), padded)
    for name, is_reverse in (("forward", False), ("reverse", True)):
        yield case(name, partial(linear_recurrence, is_reverse), padded, padded, [4, 3])


def convolutions() -> Iterator[Case]:
    """A name has the edges, and then the inputs, outputs, size, stride, dilation and groups."""
    for name in (
        "centered_3_5_3_1_1_1",
        "centered_4_6_2_2_3_2",
        "centered_9_9_4_1_1_9",
        "causal_3_2_3_1_2_1",
        "causal_2_6_3_2_1_2",
        "padded_6_3_3_1_1_3",
        "padded_1_2_2_3_1_1",
    ):
        edges, *numbers = name.split("_")
        inputs, outputs, size, stride, dilation, groups = map(int, numbers)
        reach = dilation * (size - 1)
        ends = {"centered": (reach // 2, reach - reach // 2), "causal": (reach, 0)}.get(
            edges, (1, 1)
        )
        convolve = partial(F.conv1d, stride=stride, dilation=dilation, groups=groups)

        def layer(
            x: Tensor,
            weight: Tensor,
            bias: Tensor,
            f: Callable[..., Tensor] = convolve,
            ends: tuple[int, int] = ends,
        ) -> Tensor:
            return each(lambda own: f(F.pad(own.T, ends), weight, bias).T)(x)

        yield differentiate(
            name, layer, [4, 5, inputs], [outputs, inputs // groups, size], [outputs]
        )


def ctc() -> Iterator[Case]:
    """The last target is impossible. A name ends in the blank."""
    totals = {"Mean": "mean", "Sum": "sum", "PerSequence": "none"}
    for (total, reduction), blank in itertools.product(totals.items(), (0, 4)):

        def loss(x: Tensor, reduction: str = reduction, blank: int = blank) -> Tensor:
            targets = torch.tensor([label for target in CTC_TARGETS for label in target])
            frames, labels = torch.tensor(CTC_FRAMES), torch.tensor([*map(len, CTC_TARGETS)])
            return F.ctc_loss(x.log_softmax(2), targets, frames, labels, blank, reduction, True)

        yield differentiate(f"{total}_{blank}", loss, [30, 6, 5])
