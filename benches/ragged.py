"""Packing, lookups, bags and scatters, on a 50,000 x 300 table with Zipf-distributed ids."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .harness import Bench, Peers, summarise

ROWS, WIDTH, BATCH = 50_000, 300, 256
Operation = tuple[Tensor, Callable[[Tensor], Tensor]]


def seconds(bench: Bench, operation: Operation, backward: bool, summed: bool = True) -> float:
    """Our gradient has each row's sum. PyTorch's sparse one only lists the terms until it is coalesced."""
    x, f = operation[0].detach().requires_grad_(backward), operation[1]
    seed = torch.randn_like(f(x))

    def gradient() -> Tensor:
        (found,) = torch.autograd.grad(f(x), x, seed)
        return found.coalesce() if found.is_sparse and summed else found

    return bench.median(gradient if backward else lambda: f(x))


def descent_seconds(bench: Bench, table: Tensor, ids: Tensor) -> float:
    """PyTorch's SGD adds the terms of a sparse gradient one by one, and never coalesces them."""
    weight, seed = table.clone().requires_grad_(), torch.randn(len(ids), WIDTH)
    optimizer = torch.optim.SGD([weight], 0.1)

    def step() -> None:
        optimizer.zero_grad()
        F.embedding(ids, weight, sparse=True).backward(seed)
        optimizer.step()

    return bench.median(step)


def ragged(bench: Bench) -> None:
    lengths = (20 * (0.5 * torch.randn(BATCH)).exp()).ceil().long()
    ids = torch.randperm(ROWS)[
        torch.multinomial(1 / torch.arange(1, ROWS + 1), int(lengths.sum()), True)
    ]
    index, offsets = torch.randint(BATCH, ids.shape), lengths.cumsum(0) - lengths
    table, padded = torch.randn(ROWS, WIDTH), torch.randn(BATCH, int(lengths.max()), WIDTH)
    pack, wide = (
        pack_padded_sequence(padded, lengths, True, False),
        index[:, None].expand(-1, WIDTH),
    )
    operations: dict[str, dict[str, Operation]] = {
        "pack": {"plain": (padded, lambda x: pack_padded_sequence(x, lengths, True, False).data)},
        "pad": {
            "plain": (pack.data, lambda x: pad_packed_sequence(pack._replace(data=x), True)[0])
        },
        "scatter sum": {
            "PyTorch index_add": (
                pack.data,
                lambda x: torch.zeros(BATCH, WIDTH).index_add(0, index, x),
            ),
            "PyTorch scatter_add": (
                pack.data,
                lambda x: torch.zeros(BATCH, WIDTH).scatter_add(0, wide, x),
            ),
        },
        "scatter max": {
            "plain": (
                pack.data,
                lambda x: torch.zeros(BATCH, WIDTH).scatter_reduce(
                    0, wide, x, "amax", include_self=False
                ),
            )
        },
    }
    for label, sparse in (("dense", False), ("sparse", True)):
        operations.setdefault("lookup", {})[label] = table, partial(F.embedding, ids, sparse=sparse)
        for mode in ("sum", "mean") if sparse else ("sum", "mean", "max"):
            bag = partial(F.embedding_bag, ids, offsets=offsets, mode=mode, sparse=sparse)
            operations.setdefault(f"bag {mode}", {})[label] = table, bag
    job = {
        "kind": "ragged",
        "rows": ROWS,
        "width": WIDTH,
        "lengths": lengths.tolist(),
        "ids": ids.tolist(),
        "index": index.tolist(),
    }
    ratios = []
    for (name, ways), backward in itertools.product(operations.items(), (False, True)):
        peers: Peers = {
            ("PyTorch", label): partial(seconds, bench, way, backward)
            for label, way in ways.items()
        }
        label = f"{name}, forward{' and backward' * backward}"
        race = bench.race(label, job | {"operation": name, "backward": backward}, peers)
        ratios.append(race.ratios["PyTorch"])
    summarise("all", ratios)
    for name in ("lookup", "bag sum", "bag mean"):
        unsummed = partial(seconds, bench, operations[name]["sparse"], True, False)
        both = job | {"operation": name, "backward": True}
        bench.race(
            f"{name}, forward and backward", both, {("PyTorch uncoalesced", "sparse"): unsummed}
        )
    bench.race(
        "lookup, backward and SGD",
        job | {"operation": "descent", "backward": True},
        {("PyTorch uncoalesced", "sparse"): partial(descent_seconds, bench, table, ids)},
    )
    for optimizer in ("sgd", "lazy_adam"):
        step = job | {"operation": f"step {optimizer}", "backward": True}
        growth = statistics.median(
            bench.ours(step | {"rows": 10 * ROWS}) / bench.ours(step) for _ in range(bench.rounds)
        )
        print(f"a step of {optimizer} on ten times the table: {growth:.2f} times the cost")
