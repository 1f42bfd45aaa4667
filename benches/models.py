"""Whole models, on random text of the sizes of Penn Treebank and Multi30k. Times are per token."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from reference import draws, training
from reference.models import (
    END,
    AwdLstm,
    Classifier,
    LanguageModel,
    Translator,
    descend,
    torch_mask,
)

from .harness import Bench, Job, Race

LARGE = 1500
# The translator scores about 4,096 tokens at a time.
SCORED_TOGETHER = 280


def zipf(words: int, count: int) -> Tensor:
    return 2 + torch.multinomial(1 / torch.arange(1, words - 1), count, True)


def race(
    bench: Bench,
    job: Job,
    sides: list[list[Tensor]],
    model: LanguageModel | AwdLstm | Translator,
    losses: Callable[[], Iterator[Tensor]],
    update: Callable[[Tensor], object],
    tokens: int,
) -> Race:
    """`losses` takes PyTorch's model through the text once, and `update` takes a step on one of them.

    A CPU makes one pass. A GPU makes one to warm up, and then three of which the median counts.
    """
    on_gpu = bench.device != "cpu"
    passes = 1 if not on_gpu else 2 if bench.is_rehearsal else 4
    model.train(job["train"]).onednn = not on_gpu
    autocast = partial(
        torch.autocast, bench.torch_device, torch.bfloat16, on_gpu and bench.precision == "bf16"
    )

    def one_pass() -> None:
        batches = losses()
        while True:
            with torch.inference_mode(not job["train"]), autocast():
                loss = next(batches, None)
            if loss is None:
                return
            if job["train"]:
                update(loss)
            else:
                loss.item()

    def per_token() -> float:
        seconds = [bench.once(one_pass) for _ in range(passes)]
        return statistics.median(seconds[1:] or seconds) / tokens

    label = f"{job['name']} {job['layers']} x {job['hidden']}{'' if job['train'] else ' scoring'}"
    lines = [[line.tolist() for line in side] for side in sides]
    job = job | {"kind": "model", "passes": passes, "sides": lines}
    found = bench.race(label, job, {("PyTorch", "packed"): per_token} | bench.our_f32(job))
    if not on_gpu:
        share = bench.ours(job | {"kind": "serial"})
        print(f"{label}: {share:.1%} of one thread's time is outside parallel loops", flush=True)
    return found


def language_model(
    bench: Bench, preset: str = "zaremba-small", large: bool = False, train: bool = True
) -> Race:
    """A preset, or the same with layers of 1,500. A text is scored as one stream, as `lm eval` does."""
    is_tied = preset == "tied-small"
    words, width = 10_000 // bench.shrink, (LARGE if large else 200) // bench.shrink
    streams, window = (20, 35 if is_tied else 20) if train else (1, 2048)
    text = zipf(words, 20 * max(2, (2000 if train else 200) // bench.shrink**2))
    model = LanguageModel(nn.LSTM, words, width, is_tied, 0.2 * is_tied).to(bench.torch_device)
    ids = text.view(streams, -1).T.to(bench.torch_device)

    def losses() -> Iterator[Tensor]:
        state = None
        for start in range(0, len(ids) - 1, window):
            loss, state = model.stream(ids[start : start + window + 1], state)
            yield loss

    job: Job = {"name": preset, "embedding": width, "hidden": width, "layers": 2}
    job |= {"train": train, "words": [words]}
    update = partial(descend, model, torch.optim.SGD(model.parameters(), 20), clip=0.25)
    return race(bench, job, [[text]], model, losses, update, ids[1:].numel())


def awd_lstm(bench: Bench) -> Race:
    words, width, hidden = (size // bench.shrink for size in (10_000, 400, 1150))
    text = zipf(words, 20 * (70 * 50 // bench.shrink**2))
    model = AwdLstm(words, [hidden, hidden, width]).to(bench.torch_device)
    ids = text.view(20, -1).T.to(bench.torch_device)
    draw = partial(torch_mask, device=bench.torch_device)

    def losses() -> Iterator[Tensor]:
        states: dict[int, tuple[Tensor, ...]] = {}
        for start in range(0, len(ids) - 1, 70):
            loss, penalties = model(ids[start : start + 71], states, draw)
            yield loss + penalties

    job: Job = {"name": "awd-lstm", "embedding": width, "hidden": hidden, "layers": 3}
    job |= {"train": True, "words": [words]}
    optimizer = torch.optim.SGD(model.parameters(), 30, weight_decay=1.2e-6)
    update = partial(descend, model, optimizer, clip=0.25)
    return race(bench, job, [[text]], model, losses, update, ids[1:].numel())


def translator(bench: Bench, large: bool = False, train: bool = True) -> Race:
    """The default model, or one with two layers of 1,500."""
    words, count = [7850 // bench.shrink, 5920 // bench.shrink], 64 * 24 // bench.shrink**2
    width, hidden, layers = (LARGE, LARGE, 2) if large else (256, 512, 1)
    width, hidden = width // bench.shrink, 2 * (hidden // bench.shrink // 2)
    target_lengths = (12.5 * (0.3 * torch.randn(count)).exp()).sort().values
    lengths = [
        own.ceil().long()
        for own in (target_lengths * (0.15 * torch.randn(count)).exp(), target_lengths)
    ]
    sides = [
        [zipf(n, length) for length in own.tolist()] for n, own in zip(words, lengths, strict=True)
    ]
    model = Translator(words, width, hidden, 0.3, layers).to(bench.torch_device)
    end, batch = torch.tensor([END]), 64 if train else SCORED_TOGETHER
    targets = [torch.cat((end, line, end)) for line in sides[1]]

    def losses() -> Iterator[Tensor]:
        for start in range(0, count, batch):
            yield model(sides[0][start : start + batch], targets[start : start + batch])

    job: Job = {"name": "translator", "embedding": width, "hidden": hidden, "layers": layers}
    job |= {"train": train, "words": words}
    update = partial(descend, model, torch.optim.Adam(model.parameters(), fused=True), clip=5)
    return race(bench, job, sides, model, losses, update, sum(len(line) - 1 for line in targets))


def classifier(bench: Bench) -> None:
    model, rng = Classifier(128), draws.Rng(1)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    batches = [training.ordered_words(32, rng) for _ in range(8)]

    def eight_steps() -> None:
        for batch in batches:
            descend(model, optimizer, model(*batch), 0)

    bench.race(
        "classifier, one step",
        {"kind": "classifier"},
        {("PyTorch", "packed"): lambda: bench.median(eight_steps) / 8},
    )
