"""Writes the tests' fixtures, computed in f64. From the project's root:

    python -m reference.fixtures              # all of them
    python -m reference.fixtures functions    # only the named groups of cases

PyTorch's legacy files hold memory addresses, so their bytes differ from run to run.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from . import checkpoints, operations, recurrence, scores, toolbox, training

FOLDER = Path("tests/fixtures")
# Each is a file of cases, named after its function.
GROUPS = (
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
)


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


def write_cases(cases: Callable[[], Iterator[operations.Case]]) -> None:
    torch.manual_seed(0)
    tensors = {
        f"{case}.{name}": tensor.detach().float().contiguous()
        for case, named in cases()
        for name, tensor in named.items()
    }
    save_file(tensors, FOLDER / f"{cases.__name__}.safetensors")


def main() -> None:
    groups = {cases.__name__: cases for cases in GROUPS}
    names = sys.argv[1:]
    if unknown := set(names) - groups.keys():
        sys.exit(f"no group {', '.join(unknown)}; choose from {', '.join(groups)}")
    if not names:
        checkpoints.write(FOLDER / "pytorch")
    torch.set_default_dtype(torch.float64)
    for name in names or groups:
        write_cases(groups[name])
    if not names:
        write_state_dicts()
        scores.write(FOLDER / "scores.json")


if __name__ == "__main__":
    main()
