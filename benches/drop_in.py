"""The Python package in this process, beside PyTorch's own modules. It must be installed."""

import copy
from collections.abc import Callable
from functools import partial
from types import ModuleType

import packrnn.torch
import torch
from torch import Tensor, nn

from reference import draws, training
from reference.models import Classifier, LanguageModel, descend

from .harness import Bench, Job, summarise
from .models import zipf
from .peers import peers, torch_network, torch_pass
from .shapes import SHAPES, job_for


def layers(bench: Bench) -> None:
    for mode in "inference", "training":
        nearest = []
        for name in SHAPES:
            job = job_for(name, mode == "training", bench.shrink)
            race = bench.race(f"{name} {mode}", partial(our_pass, bench, job), peers(bench, job))
            nearest.append(min(race.ratios.values()))
        summarise(f"{mode}, the fastest peer", nearest)


def our_pass(bench: Bench, job: Job) -> float:
    network = packrnn.torch.accelerate(torch_network(bench, job))
    one_pass = torch_pass(bench, job, network, plan=None, autocast=False)
    weights = [weight.detach().view(-1).numpy() for weight in network.parameters()]

    def call() -> None:
        if job["train"]:
            # As after an optimiser's step, every weight must be copied and laid out again.
            for weight in weights:
                weight[0] *= -1
        one_pass()

    return bench.median(call)


def race_models(
    bench: Bench, label: str, model: nn.Module, start: Callable[..., Callable[[], object]]
) -> None:
    """`start` takes a model, and returns the call to time."""
    ours, theirs = start(packrnn.torch.accelerate(copy.deepcopy(model))), start(model)
    bench.race(label, partial(bench.median, ours), {("PyTorch", ""): partial(bench.median, theirs)})


def single_steps(bench: Bench) -> None:
    def start(layer: nn.RNNBase) -> Callable[[], object]:
        x = torch.randn(1, 1, layer.input_size)
        state = layer(x)[1]
        return lambda: layer(x, state)

    with torch.no_grad():
        for kind in nn.LSTM, nn.GRU:
            for units in 128, 512, 1024:
                label = f"one step, {kind.__name__} of {units}"
                race_models(bench, label, kind(units, units), start)


def whole_models(bench: Bench) -> None:
    rng = draws.Rng(1)
    sentences = [training.ordered_words(32, rng) for _ in range(8)]
    windows = zipf(10_000, 8 * 21 * 20).view(8, 21, 20)

    def classify(model: Classifier) -> Callable[[], object]:
        optimizer = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
        return lambda: [descend(model, optimizer, model(*batch), 0) for batch in sentences]

    def predict(model: LanguageModel) -> Callable[[], object]:
        optimizer = torch.optim.SGD(model.parameters(), 20)
        return lambda: [
            descend(model, optimizer, model.stream(ids, None)[0], 0.25) for ids in windows
        ]

    race_models(bench, "classifier, 8 steps", Classifier(128), classify)
    race_models(
        bench, "zaremba-small, 8 steps", LanguageModel(nn.LSTM, 10_000, 200, False), predict
    )


def packing(bench: Bench) -> None:
    lengths = (20 * (0.5 * torch.randn(256)).exp()).ceil().long()
    padded = torch.randn(int(lengths.max()), len(lengths), 300, requires_grad=True)
    pack = nn.utils.rnn.pack_padded_sequence(padded.detach(), lengths, enforce_sorted=False)
    pack.data.requires_grad_()

    def pack_and_back(library: ModuleType) -> tuple[Tensor, ...]:
        rows = library.pack_padded_sequence(padded, lengths, enforce_sorted=False).data
        return torch.autograd.grad(rows, padded, pack.data)

    def pad_and_back(library: ModuleType) -> tuple[Tensor, ...]:
        return torch.autograd.grad(library.pad_packed_sequence(pack)[0], pack.data, padded)

    for label, call in ("pack, with backward", pack_and_back), ("pad, with backward", pad_and_back):
        ours = partial(bench.median, partial(call, packrnn.torch))
        theirs = partial(bench.median, partial(call, nn.utils.rnn))
        bench.race(label, ours, {("PyTorch", ""): theirs})
