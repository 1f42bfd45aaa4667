"""Writes the tests' fixtures, computed in f64: `python -m reference.fixtures` in the project's root."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from . import checkpoints, operations, recurrence, scores, toolbox, training

FOLDER = Path("tests/fixtures")


def write_state_dicts() -> None:
    """One LSTM in each form that people have. Its values are exact in every type."""
    state = {
        name: (8 * p.detach()).round().float() / 8
        for name, p in torch.nn.LSTM(2, 3).named_parameters()
    }
    named = {f"encoder.{name}": value for name, value in state.items()}
    for kind in ("float32", "float64", "float16", "bfloat16"):
        save_file(
            {name: value.to(getattr(torch, kind)) for name, value in named.items()},
            FOLDER / f"lstm-{kind}.safetensors",
        )
    pieces = torch.cat([value.t().flatten() for value in named.values()]).split(
        [v.numel() for v in named.values()]
    )
    views = {
        name: piece.view(value.t().shape).t()
        for (name, value), piece in zip(named.items(), pieces, strict=True)
    }
    nested = {"epoch": 3, "model": views, "steps": torch.tensor([7])}
    torch.save(nested, FOLDER / "lstm-zip.pt")
    torch.save(nested, FOLDER / "lstm-legacy.pt", _use_new_zipfile_serialization=False)


def main() -> None:
    checkpoints.write(FOLDER / "pytorch")
    torch.set_default_dtype(torch.float64)
    for cases in (
        operations.general,
        operations.losses,
        operations.sequences,
        operations.embeddings,
        recurrence.plain,
        recurrence.regularised,
        toolbox.functions,
        toolbox.over_time,
        toolbox.convolutions,
        toolbox.ctc,
        training.optimisers,
        training.schedules,
        training.models,
    ):
        torch.manual_seed(0)
        tensors = {
            f"{case}.{name}": tensor.detach().float().contiguous()
            for case, named in cases()
            for name, tensor in named.items()
        }
        save_file(tensors, FOLDER / f"{cases.__name__}.safetensors")
    write_state_dicts()
    scores.write(FOLDER / "scores.json")


if __name__ == "__main__":
    main()
