"""Fixtures for the recurrent layers: PyTorch's own, and a plain loop for what it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .draws import Rng
from .operations import Case

LENGTHS = [3, 5, 1, 4]
INPUTS = 3


def record(
    weights: dict[str, Tensor], inputs: dict[str, Tensor], outputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    seeds = {name: torch.randn_like(output) for name, output in outputs.items()}
    inputs = inputs | {f"weights.{name}": weight for name, weight in weights.items()}
    gradients = torch.autograd.grad([*outputs.values()], [*inputs.values()], [*seeds.values()])
    seeds |= dict(zip(inputs, gradients, strict=True))
    return inputs | outputs | {f"d_{name}": d for name, d in seeds.items()}


def plain() -> Iterator[Case]:
    modules: dict[str, nn.RNNBase] = {
        "lstm": nn.LSTM(INPUTS, 17),
        "lstm-deep": nn.LSTM(INPUTS, 4, 2, bidirectional=True),
        "lstm-projected": nn.LSTM(INPUTS, 5, 2, bidirectional=True, proj_size=2),
        "lstm-unbiased": nn.LSTM(INPUTS, 4, bias=False),
        "gru": nn.GRU(INPUTS, 9),
        "gru-deep": nn.GRU(INPUTS, 4, 2, bidirectional=True),
        "gru-unbiased": nn.GRU(INPUTS, 4, bias=False),
        "rnn_tanh": nn.RNN(INPUTS, 5, 2, bidirectional=True),
        "rnn_relu": nn.RNN(INPUTS, 5, 2, nonlinearity="relu"),
    }
    for name, module in modules.items():
        count, is_lstm = module.num_layers * (1 + module.bidirectional), name.startswith("lstm")
        inputs = {
            "x": torch.randn(6, 4, INPUTS),
            "h0": torch.randn(count, 4, module.proj_size or module.hidden_size),
        }
        if is_lstm:
            inputs["c0"] = torch.randn(count, 4, module.hidden_size)
        x, *state = (tensor.requires_grad_() for tensor in inputs.values())
        pack = pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
        y, final = module(pack, tuple(state) if is_lstm else state[0])
        outputs = {"y": pad_packed_sequence(y, total_length=6)[0]}
        outputs |= {"h": final[0], "c": final[1]} if is_lstm else {"h": final}
        yield name, record(dict(module.named_parameters()), inputs, outputs)


@dataclass
class Options:
    between: float = 0
    locked: tuple[float, float, float] = (0, 0, 0)
    weight: float = 0
    state: float = 0
    zoneout: tuple[float, float] = (0, 0)
    training: bool = True


def advance(
    cell: str, x: Tensor, weight: Tensor, bias: Tensor, fed: Tensor, h: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    """One step, given the input's sums `x` and the state `fed` as the recurrent product sees it."""
    recurrent = weight @ fed + bias
    if cell == "lstm":
        i, f, g, o = (x + recurrent).chunk(4)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
    reset, update, _ = (x + recurrent).sigmoid().chunk(3)
    late = reset * recurrent.chunk(3)[2]
    early = (weight @ (reset * fed) + bias).chunk(3)[2]
    candidate = (x.chunk(3)[2] + (late if cell == "gru" else early)).tanh()
    return update * h + (1 - update) * candidate, c


def by_token(packed: Tensor) -> Tensor:
    """From packed rows to [T, B, width]."""
    pack = pack_padded_sequence(torch.zeros(5, 4, 1), LENGTHS, enforce_sorted=False)
    return pad_packed_sequence(pack._replace(data=packed))[0]


def looped(cell: str, options: Options, sizes: list[int], projection: int = 0) -> dict[str, Tensor]:
    rng, tokens, weights = Rng(7).fork(), sum(LENGTHS), {}
    x = first = torch.randn(5, 4, INPUTS, requires_grad=True)
    gates = 4 if cell == "lstm" else 3

    def kept(p: float, width: int) -> Tensor:
        return by_token(
            (rng.mask(p, tokens, width) == 0).double()
            if options.training
            else torch.full((tokens, width), float(p))
        )

    def new(name: str, *shape: int) -> Tensor:
        weights[name] = (0.5 * torch.randn(shape)).requires_grad_()
        return weights[name]

    for layer, units in enumerate(sizes):
        inputs, width, sums = x.shape[2], projection or units, gates * units
        x = x * by_token(rng.mask(options.between if layer else 0, tokens, inputs))
        x = x * rng.mask(options.locked[min(layer, 1)], 4, inputs)
        weight_masks = [rng.mask(options.weight, sums, width) for _ in range(2)]
        state_masks = rng.mask(options.state, 4, 2 * width).chunk(2, 1)
        keep_h = kept(options.zoneout[0], 2 * width).chunk(2, 2)
        keep_c = kept(options.zoneout[1], 2 * units).chunk(2, 2)
        y, cells, last = (
            torch.zeros(5, 4, 2, width),
            torch.zeros(5, 4, 2, units),
            torch.zeros(4, 2, width),
        )
        for d, suffix in enumerate((f"l{layer}", f"l{layer}_reverse")):
            projected = x @ new(f"weight_ih_{suffix}", sums, inputs).T + new(
                f"bias_ih_{suffix}", sums
            )
            weight = new(f"weight_hh_{suffix}", sums, width) * weight_masks[d]
            bias = new(f"bias_hh_{suffix}", sums)
            narrow = new(f"weight_hr_{suffix}", width, units) if projection else torch.eye(units)
            for b, length in enumerate(LENGTHS):
                h, c = torch.zeros(width), torch.zeros(units)
                for t in range(length)[:: 1 - 2 * d]:
                    next_h, next_c = advance(
                        cell, projected[t, b], weight, bias, h * state_masks[d][b], h, c
                    )
                    h, c = (
                        (narrow @ next_h).lerp(h, keep_h[d][t, b]),
                        next_c.lerp(c, keep_c[d][t, b]),
                    )
                    y[t, b, d], cells[t, b, d] = h, c
                last[b, d] = h
        x = y.flatten(2)
    outputs = {"y": x * rng.mask(options.locked[2], 4, x.shape[2]), "last": last.flatten(1)}
    return record(
        weights, {"x": first}, outputs | ({"cells": cells.flatten(2)} if cell == "lstm" else {})
    )


def regularised() -> Iterator[Case]:
    for cell in ("lstm", "gru", "gru_reset_first"):
        zoneout = (0.3, 0.2 if cell == "lstm" else 0)
        everything = Options(0.2, (0.2, 0.3, 0.4), 0.4, 0.3, zoneout)
        kinds = {
            "none": Options(),
            "between": Options(between=0.2),
            "locked": Options(locked=everything.locked),
            "weight": Options(weight=0.4),
            "state": Options(state=0.3),
            "zoneout": Options(zoneout=zoneout),
            "evaluation": Options(zoneout=zoneout, training=False),
            "all": everything,
        }
        for name, options in kinds.items():
            yield f"{cell}-{name}", looped(cell, options, [3, 2])
        if cell == "lstm":
            yield "lstm-all-projected", looped(cell, everything, [4, 3], projection=2)
