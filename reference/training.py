"""Fixtures for optimisers, schedules and ten steps of each model."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim
from torch.optim import lr_scheduler, swa_utils

from . import draws
from .models import END, AwdLstm, Classifier, LanguageModel, Translator, descend
from .operations import Case


def snapshot(prefix: str, weights: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": weight.detach().clone() for name, weight in weights}


def optimisers() -> Iterator[Case]:
    """A table looked up twice a step, so its rows come and go, and a dense vector."""
    kinds: dict[str, Callable[[Tensor, Tensor], list[optim.Optimizer]]] = {
        "sgd": lambda *p: [optim.SGD(p, 0.1)],
        "sgd_decay": lambda *p: [optim.SGD(p, 0.1, weight_decay=0.1)],
        "momentum": lambda *p: [optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01)],
        "nesterov": lambda *p: [optim.SGD(p, 0.1, momentum=0.9, nesterov=True)],
        "adam": lambda *p: [optim.Adam(p, 0.1, (0.8, 0.99), 1e-3, weight_decay=0.1)],
        "adamw": lambda *p: [optim.AdamW(p, 0.1)],
        "lazy_adam": lambda table, v: [
            optim.SparseAdam([table], 0.1, eps=1e-3),
            optim.Adam([v], 0.1, eps=1e-3),
        ],
        "groups": lambda table, v: [
            optim.AdamW([table], 0.02),
            optim.AdamW([v], 0.1, weight_decay=0.5),
        ],
        "frozen": lambda table, _: [optim.Adam([table], 0.1)],
        "rmsprop": lambda *p: [optim.RMSprop(p, 0.01)],
        "rmsprop_momentum": lambda *p: [optim.RMSprop(p, 0.01, 0.9, 1e-3, 0.1, momentum=0.5)],
        "centered": lambda *p: [optim.RMSprop(p, 0.01, centered=True)],
        "centered_momentum": lambda *p: [optim.RMSprop(p, 0.01, 0.9, momentum=0.5, centered=True)],
    }
    for name, make in kinds.items():
        table, vector = torch.randn(7, 3, requires_grad=True), torch.randn(3, requires_grad=True)
        named, steppers = {"table.weight": table, "vector": vector}, make(table, vector)
        before = snapshot("before", named.items())
        vector.requires_grad_(name != "frozen")
        for step in range(10):
            table.grad = vector.grad = None
            for ids in ([step % 7, 2], [step * 3 % 7]):
                torch.autograd.backward(
                    (F.embedding(torch.tensor(ids), table) * vector - 1).square().mean()
                )
            nn.utils.clip_grad_norm_([table, vector], 2.0)
            if name == "lazy_adam" and table.grad is not None:
                table.grad = table.grad.to_sparse(1)
            for stepper in steppers:
                stepper.step()
        yield name, before | snapshot("after", named.items())


def schedules() -> Iterator[Case]:
    kinds: dict[str, Callable[[optim.Optimizer], lr_scheduler.LRScheduler]] = {
        "step": lambda o: lr_scheduler.StepLR(o, 3, 0.5),
        "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 9, 0.1),
        "warm_up": lambda o: lr_scheduler.SequentialLR(
            o,
            [lr_scheduler.LinearLR(o, 1 / 4, total_iters=3), lr_scheduler.CosineAnnealingLR(o, 8)],
            [3],
        ),
        "plateau": lambda o: lr_scheduler.ReduceLROnPlateau(o, factor=0.5, patience=1),
    }
    for name, make in kinds.items():
        optimizer = optim.SGD([torch.zeros(1)], 1.0)
        schedule, rates = make(optimizer), []
        for loss in (5, 4, 4, 4.5, 3, 3.1, 2.9999, 3, 3, 1):
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            if isinstance(schedule, lr_scheduler.ReduceLROnPlateau):
                schedule.step(loss)
            else:
                schedule.step()
        yield name, {"factors": torch.tensor(rates)}


def lines(count: int, seed: int) -> list[Tensor]:
    """Lines of 1 to 7 ids from 2 to 11, with an END on either side. The tests draw the same."""
    rng = draws.Rng(seed)
    return [
        torch.tensor([END, *(2 + rng.below(10) for _ in range(1 + rng.below(7))), END])
        for _ in range(count)
    ]


def columns(count: int, steps: int, seed: int) -> Tensor:
    """[steps + 1, count]: one line of random ids, cut into streams."""
    rng = draws.Rng(seed)
    ids = torch.tensor([END, *(2 + rng.below(10) for _ in range(count * steps - 1)), END])
    return ids.unfold(0, steps + 1, steps).T


def batches(count: int, size: int, epoch: int) -> list[list[int]]:
    rng, order = draws.at(1, 0, epoch), list(range(count))
    rng.shuffle(order)
    cut = [order[start : start + size] for start in range(0, count, size)]
    rng.shuffle(cut)
    return cut


def stream() -> dict[str, Tensor]:
    model, ids, losses = LanguageModel(nn.LSTM, 12, 6, False), columns(3, 23, 1), []
    before, optimizer = snapshot("before", model.named_parameters()), optim.SGD(model.parameters())
    for rate in (4.0, 2.0):
        state, optimizer.param_groups[0]["lr"] = None, rate
        for start in range(0, 23, 5):
            loss, state = model.stream(ids[start : start + 6], state)
            losses.append(descend(model, optimizer, loss, 0.25))
    return before | snapshot("after", model.named_parameters()) | {"losses": torch.tensor(losses)}


def sentences() -> dict[str, Tensor]:
    model, text = LanguageModel(nn.GRU, 12, 6, True), lines(38, 1)
    before, optimizer = (
        snapshot("before", model.named_parameters()),
        optim.Adam(model.parameters(), 0.02),
    )
    losses = [
        descend(model, optimizer, model.sentences([text[i] for i in batch]), 5)
        for batch in batches(38, 4, 0)
    ]
    return before | snapshot("after", model.named_parameters()) | {"losses": torch.tensor(losses)}


def awd() -> dict[str, Tensor]:
    model, ids, valid = AwdLstm(12, [7, 7, 5]), columns(3, 12, 1), columns(3, 9, 2)
    optimizer, average = optim.SGD(model.parameters(), weight_decay=1e-3), None
    before = snapshot("before", model.weights().items())
    losses: list[float] = []
    history: list[float] = []
    averaged: list[bool] = []
    while len(losses) < 16:
        rng, start = draws.at(1, 0, len(history)), 0
        states: dict[int, tuple[Tensor, ...]] = {}
        while start < 12:
            length = max(5, int(8 * (0.5 if rng.below(20) == 0 else 1) + 5 * rng.normal()))
            masks = draws.at(1, 1, len(losses), 0).fork()
            loss, penalties = model(ids[start : start + length + 1], states, masks.mask)
            optimizer.param_groups[0]["lr"], start = 5 * length / 8, start + length
            descend(model, optimizer, loss + penalties, 0.25)
            losses.append(loss.item())
            averaged.append(average is not None)
            if average is not None:
                average.update_parameters(model)
        result: Any = model if average is None else average.module
        history.append(result(valid, {}, lambda _, *shape: torch.ones(shape))[0].item())
        if average is None and history[-1] > min(history[:-2], default=torch.inf):
            average = swa_utils.AveragedModel(copy.deepcopy(model))
    assert not averaged[0] and averaged[9], f"no switch within ten steps: {averaged}"
    after = snapshot("after", result.weights().items())
    return before | after | {"losses": torch.tensor(losses), "validation": torch.tensor(history)}


def translator() -> dict[str, Tensor]:
    model, sources, targets = Translator([12, 12], 5, 6, 0.0), lines(38, 1), lines(38, 2)
    before, optimizer = (
        snapshot("before", model.weights().items()),
        optim.Adam(model.parameters(), 0.02),
    )
    losses = [
        descend(
            model,
            optimizer,
            model([sources[i][1:-1] for i in batch], [targets[i] for i in batch]),
            5,
        )
        for batch in batches(38, 4, 0)
    ]
    return before | snapshot("after", model.weights().items()) | {"losses": torch.tensor(losses)}


def ordered_words(size: int, rng: draws.Rng) -> tuple[list[Tensor], Tensor]:
    """A batch of the `classifier` example."""
    drawn = []
    for _ in range(size):
        drawn.append([0, 1, *(2 + rng.below(48) for _ in range(3 + rng.below(30)))])
        rng.shuffle(drawn[-1])
    return [*map(torch.tensor, drawn)], torch.tensor([int(s.index(1) < s.index(0)) for s in drawn])


def classifier() -> dict[str, Tensor]:
    model, rng = Classifier(4), draws.Rng(3)
    before, optimizer = (
        snapshot("before", model.named_parameters()),
        optim.Adam(model.parameters(), 0.02),
    )
    losses = [descend(model, optimizer, model(*ordered_words(8, rng)), 0) for _ in range(10)]
    return before | snapshot("after", model.named_parameters()) | {"losses": torch.tensor(losses)}


def models() -> Iterator[Case]:
    for run in (stream, sentences, awd, translator, classifier):
        torch.manual_seed(0)
        yield run.__name__, run()
