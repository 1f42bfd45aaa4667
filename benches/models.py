"""Whole models, on random text of the sizes of Penn Treebank and Multi30k. Times are per token."""

from collections.abc import Callable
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

from .harness import Bench


def zipf(words: int, count: int) -> Tensor:
    return 2 + torch.multinomial(1 / torch.arange(1, words - 1), count, True)


def race(
    bench: Bench,
    name: str,
    words: list[int],
    sides: list[list[Tensor]],
    train: Callable[[bool], int],
) -> None:
    """`train(onednn)` takes PyTorch through the text once, and returns the count of tokens."""

    def per_token(onednn: bool) -> float:
        tokens = []
        return bench.once(lambda: tokens.append(train(onednn))) / tokens[0]

    onednn = bench.torch_device == "cpu"
    job = {
        "kind": "model",
        "name": name,
        "shrink": bench.shrink,
        "words": words,
        "sides": [[line.tolist() for line in side] for side in sides],
    }
    bench.race(name, job, {("PyTorch", "packed"): partial(per_token, onednn)})


def language_model(bench: Bench) -> None:
    text, model = (
        zipf(10_000, 400 * (100 // bench.shrink)),
        LanguageModel(nn.LSTM, 10_000, 200 // bench.shrink, False).to(bench.torch_device),
    )
    ids, optimizer = (
        text.view(20, -1).T.to(bench.torch_device),
        torch.optim.SGD(model.parameters(), 20),
    )

    def train(onednn: bool) -> int:
        model.onednn, state = onednn, None
        for start in range(0, len(ids) - 1, 20):
            loss, state = model.stream(ids[start : start + 21], state)
            descend(model, optimizer, loss, 0.25)
        return ids[1:].numel()

    race(bench, "zaremba-small", [10_000], [[text]], train)


def awd_lstm(bench: Bench) -> None:
    text, model = zipf(10_000, 20 * 70 * 50), AwdLstm(10_000, [1150, 1150, 400])
    ids, optimizer = (
        text.view(20, -1).T,
        torch.optim.SGD(model.parameters(), 30, weight_decay=1.2e-6),
    )

    def train(onednn: bool) -> int:
        model.onednn = onednn
        states: dict[int, tuple[Tensor, ...]] = {}
        for start in range(0, len(ids) - 1, 70):
            loss, penalties = model(ids[start : start + 71], states, torch_mask)
            descend(model, optimizer, loss + penalties, 0.25)
        return ids[1:].numel()

    race(bench, "awd-lstm", [10_000], [[text]], train)


def translator(bench: Bench) -> None:
    words, count = [7850, 5920], 64 * max(1, 24 // bench.shrink)
    target_lengths = (12.5 * (0.3 * torch.randn(count)).exp()).sort().values
    lengths = [
        own.ceil().long()
        for own in (target_lengths * (0.15 * torch.randn(count)).exp(), target_lengths)
    ]
    sides = [
        [zipf(n, length) for length in own.tolist()] for n, own in zip(words, lengths, strict=True)
    ]
    model = Translator(words, 256 // bench.shrink, 512 // bench.shrink, 0.3).to(bench.torch_device)
    optimizer, end = torch.optim.Adam(model.parameters(), fused=True), torch.tensor([END])
    sources = [line.to(bench.torch_device) for line in sides[0]]
    targets = [torch.cat((end, line, end)).to(bench.torch_device) for line in sides[1]]

    def train(onednn: bool) -> int:
        model.onednn = onednn
        for start in range(0, count, 64):
            descend(
                model, optimizer, model(sources[start : start + 64], targets[start : start + 64]), 5
            )
        return sum(len(line) - 1 for line in targets)

    race(bench, "translator", words, sides, train)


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
