"""The CRF, CTC, windows, and cells of one's own, each forward and backward. It needs pytorch-crf."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .harness import Bench, Job, Peers
from .shapes import job_for

SENTENCES = job_for("tagger", True)["lengths"]
DOCUMENTS = job_for("documents", True)["lengths"]
Step = Callable[[Tensor, list[Tensor]], list[Tensor]]


def seconds(bench: Bench, f: Callable[[], Tensor], inputs: Iterable[Tensor]) -> Callable[[], float]:
    return partial(
        bench.median, partial(lambda wanted: torch.autograd.grad(f().sum(), wanted), [*inputs])
    )


def job(tool: str, lengths: list[int], width: int, **others: object) -> Job:
    return {"kind": "tool", "tool": tool, "lengths": lengths, "width": width} | others


def crf(bench: Bench, lengths: list[int], count: int) -> None:
    import torchcrf

    layer, shape = torchcrf.CRF(count), (max(lengths), len(lengths))
    x, tags = torch.randn(*shape, count, requires_grad=True), torch.randint(count, shape)
    mask = torch.arange(shape[0])[:, None] < torch.tensor(lengths)
    theirs = seconds(bench, lambda: layer(x, tags, mask), [x, *layer.parameters()])
    bench.race(f"crf, {count} tags", job("crf", lengths, count), {("pytorch-crf", ""): theirs})


def ctc(bench: Bench, lengths: list[int], classes: int, frames_per_label: int) -> None:
    labels = [length // frames_per_label for length in lengths]
    x = torch.rand(max(lengths), len(lengths), classes).log_softmax(2).requires_grad_()
    arguments = (
        x,
        torch.randint(1, classes, [sum(labels)]),
        torch.tensor(lengths),
        torch.tensor(labels),
    )
    theirs = seconds(bench, lambda: F.ctc_loss(*arguments, reduction="sum"), [x])
    label = f"ctc, {classes} classes, {min(lengths)}-{max(lengths)}"
    bench.race(label, job("ctc", lengths, classes, labels=labels), {("PyTorch", ""): theirs})


def window(bench: Bench, tool: str, layer: nn.Module, width: int, taps: int, groups: int) -> None:
    """PyTorch gets the padded batch, whole or sorted into four buckets."""
    peers: Peers = {}
    for count in (1, 4):
        buckets = torch.tensor(sorted(DOCUMENTS)).chunk(count)
        xs = [torch.randn(len(own), width, int(own[-1]), requires_grad=True) for own in buckets]

        def run(xs: list[Tensor] = xs) -> Tensor:
            return torch.stack([layer(x).sum() for x in xs])

        peers["PyTorch", str(count)] = seconds(bench, run, [*xs, *layer.parameters()])
    label = f"{tool}, {taps} taps, {groups} groups"
    bench.race(label, job(tool, DOCUMENTS, width, filter=[taps, groups]), peers)


def scan(step: Step, x: Tensor, sizes: list[int], state: list[Tensor]) -> Tensor:
    """A loop over a pack's rows, whose state shrinks as sequences end."""
    outputs = []
    for rows in x.split(sizes):
        if len(rows) < len(state[0]):
            state = [part[: len(rows)] for part in state]
        state = step(rows, state)
        outputs.append(state[0])
    return torch.cat(outputs)


def own_cells(bench: Bench, lengths: list[int], width: int) -> None:
    sizes = [sum(length > step for length in lengths) for step in range(max(lengths))]
    x, zeros = (
        torch.randn(sum(lengths), width, requires_grad=True),
        torch.zeros(len(lengths), width),
    )
    products = nn.ModuleList(nn.Linear(width, 4 * width, bias=False) for _ in range(2))
    norms = nn.ModuleList(nn.LayerNorm(size) for size in (4 * width, 4 * width, width))
    gates = nn.Linear(width, 2 * width)

    def lstm(rows: Tensor, state: list[Tensor]) -> list[Tensor]:
        i, f, g, o = (norms[1](products[1](state[0])) + rows).chunk(4, 1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        return [o.sigmoid() * norms[2](c).tanh(), c]

    def min_gru(rows: Tensor, state: list[Tensor]) -> list[Tensor]:
        z, candidate = rows.chunk(2, 1)
        return [state[0] + z.sigmoid() * (candidate - state[0])]

    their_lstm = seconds(
        bench,
        lambda: scan(lstm, norms[0](products[0](x)), sizes, [zeros, zeros]),
        [x, *products.parameters(), *norms.parameters()],
    )
    their_gru = seconds(
        bench, lambda: scan(min_gru, gates(x), sizes, [zeros]), [x, *gates.parameters()]
    )
    for tool, theirs in (
        ("layer-norm lstm", their_lstm),
        ("min-gru", their_gru),
        ("fused min-gru", their_gru),
    ):
        label = f"{tool}, {width}, {min(lengths)}-{max(lengths)}"
        bench.race(label, job(tool, lengths, width), {("PyTorch", ""): theirs})


def toolbox(bench: Bench) -> None:
    for count in (17, 128):
        crf(bench, SENTENCES, count)
    for lengths, classes, frames_per_label in (
        (DOCUMENTS, 32, 4),
        ([200] * 32, 32, 4),
        (DOCUMENTS, 1024, 8),
    ):
        ctc(bench, lengths, classes, frames_per_label)
    for taps, groups in ((3, 1), (3, 4), (15, 256)):
        window(
            bench,
            "conv",
            nn.Conv1d(256, 256, taps, padding="same", groups=groups),
            256,
            taps,
            groups,
        )
    window(bench, "max pool", nn.MaxPool1d(3, 2, 1), 256, 3, 256)
    for lengths, width in ((SENTENCES, 128), (DOCUMENTS, 128), ([50] * 32, 128), ([50] * 32, 256)):
        own_cells(bench, lengths, width)


def long_sequences(bench: Bench) -> None:
    """The time for one sequence of 100,000 steps over that for 10,000."""
    for tool in ("crf", "ctc", "conv", "max pool", "layer-norm lstm", "min-gru", "fused min-gru"):
        long, short = (
            job(tool, [steps], 16, labels=[50], filter=[3, 1]) for steps in (100_000, 10_000)
        )
        growth = bench.over_rounds(partial(lambda a, b: bench.ours(a) / bench.ours(b), long, short))
        print(f"{tool}: ten times the steps take {growth:.1f} times as long", flush=True)
