"""Fixtures for the tape's operations: inputs, the output, and gradients."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Case = tuple[str, dict[str, Tensor]]
LENGTHS = [2, 4, 1, 3]
TARGETS = torch.tensor([[0, 4, 2], [3, 3, 1]])
WEIGHTS = [0.5, 2.0, 1.0, 0.25, 3.0]
IDS = torch.tensor([[1, 3, 1, 0], [2, 2, 5, 1]])


def differentiate(name: str, f: Callable[..., Tensor], *shapes: list[int]) -> Case:
    inputs = [torch.randn(shape).float().double().requires_grad_() for shape in shapes]
    output = f(*inputs)
    d_output = torch.randn_like(output)
    gradients = torch.autograd.grad(output, inputs, d_output)
    tensors = {"y": output, "dy": d_output}
    for index, (x, dx) in enumerate(zip(inputs, gradients, strict=True)):
        tensors |= {f"x{index}": x, f"dx{index}": dx.to_dense()}
    return name, tensors


def each(f: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Applies `f` to each sequence of a batch-first batch, and pads the results."""
    return lambda x: pad_sequence([f(row[:n]) for row, n in zip(x, LENGTHS, strict=True)], True)


def attention(score: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def attend(memory: Tensor, queries: Tensor) -> Tensor:
        rows = [memory[b, : LENGTHS[b]] for b in (3, 1, 1)]
        return torch.stack([score(m, q).softmax(0) @ m for m, q in zip(rows, queries, strict=True)])

    return attend


def ramp(rows: int, cols: int) -> Tensor:
    return torch.arange(rows * cols).double().sin().view(rows, cols)


def general() -> Iterator[Case]:
    case, cube = differentiate, [2, 3, 4]
    for name in ("add", "sub", "mul"):
        yield case(name, getattr(torch, name), [2, 1, 4], [3, 1])
    yield case("div", lambda a, b: a / b.exp(), [4], cube)
    for name in ("tanh", "sigmoid", "relu", "exp", "abs"):
        yield case(name, getattr(torch, name), [3, 7])
    yield case("log", lambda x: x.abs().log(), [3, 7])
    yield case("sqrt", lambda x: x.abs().sqrt(), [3, 7])
    yield case("matmul", torch.matmul, cube, [4, 5])
    yield case("matmul_vector", torch.matmul, cube, [4])
    yield case("matmul_batched", torch.matmul, [2, 1, 3, 4], [3, 4, 2])
    for name, axis in itertools.product(
        ("softmax", "log_softmax", "sum", "mean", "amax"), range(3)
    ):
        yield case(f"{name}{axis}", partial(getattr(torch, name), dim=axis), cube)
    yield case("concatenate", lambda a, b: torch.cat((a, b, a), 1), cube, [2, 1, 4])
    yield case("stack", lambda a, b: torch.stack((a, b), 2), cube, cube)
    yield case("slice", lambda x: x[:, 1:3], cube)
    yield case("reshape", lambda x: x.reshape(6, 4), cube)
    yield case("transpose", lambda x: x.transpose(0, 2), cube)
    yield case("gather", lambda x: x.gather(1, TARGETS), [2, 5])
    yield case("select_rows", lambda x: x[[1, 1, 0]], cube)
    yield case("masked_fill", lambda x: x.masked_fill(TARGETS[0] > 0, -2), [2, 3])
    yield case("detach", lambda x: x * x.detach(), cube)
    yield case("layer_norm", lambda x: F.layer_norm(x, [4], ramp(2, 4)[0], ramp(2, 4)[1]), cube)
    yield case("linear", lambda x: F.linear(x, ramp(5, 4), ramp(1, 5)[0]), cube)
    for name in ("minimum", "maximum"):
        yield case(name, getattr(torch, name), cube, [3, 1])
    yield case("tie", lambda x: torch.maximum(x, x.detach()), cube)
    yield case("clamp", lambda x: x.clamp(-0.3, 0.8), cube)
    yield case("powf", lambda x: x**3, cube)
    yield case("norm1", lambda x: x.relu().norm(dim=1), [8, 2])
    yield case("cosine1", F.cosine_similarity, cube, cube)
    yield case("index1", lambda x: x[:, 2], cube)
    yield case("unsqueeze3", lambda x: x.unsqueeze(3), cube)
    yield case("huber", partial(F.huber_loss, delta=0.7), cube, cube)


def losses() -> Iterator[Case]:
    case = differentiate
    totals: dict[str, Callable[[Tensor], Tensor]] = {
        "Mean": torch.mean,
        "Sum": torch.sum,
        "PerToken": torch.clone,
        "PerSequence": lambda x: x.flatten(1).sum(1),
    }
    pairs: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "squared_error": lambda x, t: F.mse_loss(x, t, reduction="none"),
        "binary": lambda x, t: F.binary_cross_entropy_with_logits(x, t.sigmoid(), reduction="none"),
        "kl": lambda x, t: F.kl_div(x.log_softmax(2), t.softmax(2), reduction="none").sum(2),
    }
    for (name, f), (total, g) in itertools.product(pairs.items(), totals.items()):
        yield case(f"{name}_{total}", lambda x, t, f=f, g=g: g(f(x, t)), [2, 3, 4], [2, 3, 4])
    for total, options in itertools.product(totals, range(8)):

        def cross_entropy(x: Tensor, total: str = total, options: int = options) -> Tensor:
            loss = F.cross_entropy(
                F.linear(x, ramp(5, 4), ramp(1, 5)[0]).mT,
                TARGETS,
                torch.tensor(WEIGHTS) if options & 1 else None,
                ignore_index=3 if options & 2 else -100,
                label_smoothing=0.2 if options & 4 else 0.0,
                reduction="mean" if total == "Mean" else "none",
            )
            return totals[total](loss)

        yield case(f"cross_entropy_{total}_{options}", cross_entropy, [2, 3, 4])


def sequences() -> Iterator[Case]:
    case, padded = differentiate, [4, 5, 3]
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "identity": torch.clone,
        "first": lambda x: x[0],
        "last": lambda x: x[-1],
        "reverse": lambda x: x.flip(0),
        "roll": lambda x: x.roll(-5, 0),
        "truncate": lambda x: x[:2],
        "trim": lambda x: x[1:],
        "softmax_over_time": lambda x: x.softmax(0),
        "repeat": lambda x: x[-1].expand_as(x),
        "join_features": lambda x: torch.cat((x, x.flip(0)), 1),
        "pool_Sum": lambda x: x.sum(0),
        "pool_Mean": lambda x: x.mean(0),
        "pool_Max": lambda x: x.amax(0),
        "pool_Min": lambda x: x.amin(0),
        "pool_Product": lambda x: x.prod(0),
        "pool_LogSumExp": lambda x: x.logsumexp(0),
        "pool_First": lambda x: x[0],
        "pool_Last": lambda x: x[-1],
        "pool_words": lambda x: torch.stack([w.mean(0) for w in x.split(2)]),
    }
    for name, f in functions.items():
        yield case(name, each(f), padded)
    yield case("select", lambda x: each(torch.clone)(x)[[1, 0, 1]], padded)
    yield case("split_join", lambda x: each(torch.clone)(x)[[1, 2, 3, 0]], padded)
    index = torch.tensor([2, 0, 2, 1, 2, 0]).view(6, 1, 1).expand(6, 2, 3)
    kinds = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "Product": "prod"}
    for name, kind in kinds.items():

        def scatter(x: Tensor, kind: str = kind) -> Tensor:
            return torch.zeros(3, 2, 3).scatter_reduce(0, index, x, kind, include_self=False)

        yield case(f"scatter_{name}", scatter, [6, 2, 3])
    square = ramp(3, 3)
    scores: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "Dot": lambda m, q: m @ q,
        "General": lambda m, q: m @ square.T @ q,
        "Additive": lambda m, q: ((m + q) @ square.T).tanh() @ square[0],
    }
    for name, score in scores.items():
        yield case(f"attention_{name}", attention(score), padded, [3, 3])


def embeddings() -> Iterator[Case]:
    """The bits of a case's number are padding_idx, max_norm, norm_type and scale_grad_by_freq."""
    for options, mode in itertools.product(range(16), ("lookup", "sum", "mean", "max", "weighted")):

        def embed(
            table: Tensor, *weights: Tensor, options: int = options, mode: str = mode
        ) -> Tensor:
            # PyTorch renormalises the table in place, out of autograd's sight.
            table = table.clone()
            padding, p = 1 if options & 1 else None, 1.0 if options & 4 else 2.0
            max_norm, by_frequency = 1.2 if options & 2 else None, bool(options & 8)
            if mode == "lookup":
                return F.embedding(IDS, table, padding, max_norm, p, by_frequency)
            if by_frequency:
                # PyTorch's bags miscount the ids, so the scaling is applied by hand.
                counts = IDS.flatten().bincount().clamp(min=1)[:, None]
                table = table / counts + (table - table / counts).detach()
            return F.embedding_bag(
                IDS,
                table,
                max_norm=max_norm,
                norm_type=p,
                mode="sum" if weights else mode,
                per_sample_weights=weights[0] if weights else None,
                padding_idx=padding,
            )

        shapes = [[6, 3], [2, 4]] if mode == "weighted" else [[6, 3]]
        yield differentiate(f"{mode}_{options}", embed, *shapes)

    def second_order(d_output: Tensor) -> Tensor:
        table = torch.zeros(6, 3, requires_grad=True)
        return torch.autograd.grad(F.embedding(IDS, table, 1), table, d_output, create_graph=True)[
            0
        ]

    yield differentiate("second_order", second_order, [2, 4, 3])
