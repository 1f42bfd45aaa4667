"""Files from `torch.save` with all that people put beside their weights."""

import argparse
import collections
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import save_file

FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

Pair = collections.namedtuple("Pair", "first second")


class Settings(dict):
    pass


class Slotted:
    __slots__ = ("inside",)
    inside: torch.Tensor


class Subclass(torch.Tensor):
    pass


class Trap:
    """Unpickling it in Python would make a folder."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Path.mkdir, (Path("code-has-run"),)


def crowded() -> tuple[dict[Any, Any], dict[str, torch.Tensor]]:
    """A checkpoint, and the tensors that it should give."""
    a, b = torch.randn(2, 3), torch.randn(4)
    module = torch.nn.Sequential(torch.nn.Linear(2, 1), torch.nn.BatchNorm1d(1))
    module.register_buffer("unsaved", b, persistent=False)
    optimizer = torch.optim.SGD([torch.nn.Parameter(b)], lr=0.1)
    slotted, cycle = Slotted(), argparse.Namespace(weight=b)
    slotted.inside, cycle.itself = b, cycle
    marked = torch.nn.Parameter(a)
    marked.__dict__["mask"] = b
    saved: dict[str, Any] = {
        "module": module,
        "again": module,
        "optimizer": optimizer,
        "words": collections.defaultdict(int, dog=1),
        "settings": Settings(weight=a),
        "keys": {("d", "o"): b, 7: a, "7": b, None: b},
        "containers": [Pair(a, b), collections.deque([b]), {1, 2}, 2**70, 1.5, b"bytes", Trap()],
        "slotted": slotted,
        "cycle": cycle,
        "marked": marked,
        "subclass": a.as_subclass(Subclass),
        "views": [a.t()[1:], b[:2].expand(3, 2), b[1], b[:0], a._neg_view()],
        "types": [a.double(), a.half(), a.bfloat16()],
        "others": [
            a.long(),
            a.cfloat(),
            a.to_sparse(),
            torch.quantize_per_channel(a, b[:2].abs(), torch.zeros(2, dtype=int), 0, torch.qint8),
            torch.empty(2, device="meta"),
        ],
    }
    floats = {name: x for name, x in module.state_dict().items() if x.is_floating_point()}
    expected = {
        **{f"{prefix}.{name}": x for prefix in ("module", "again") for name, x in floats.items()},
        **{f"{key}.{index}": x for key in ("views", "types") for index, x in enumerate(saved[key])},
        **dict.fromkeys(["settings.weight", "keys.7", "containers.0.0", "marked", "subclass"], a),
        **dict.fromkeys(["keys.d.o", "keys.7#2", "keys.None", "containers.0.1"], b),
        **dict.fromkeys(["containers.1.0", "slotted.inside", "cycle.weight", "marked.mask"], b),
        "optimizer.param_groups.0.params.0": b,
    }
    return saved, expected


def write(folder: Path) -> None:
    """Each file is a case in `expected.safetensors`."""
    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)
    saved, tensors = crowded()
    weight = torch.randn(2, 3)
    every_byte = torch.arange(256, dtype=torch.uint8)
    float8 = {kind: every_byte.clone().view(getattr(torch, f"float8_{kind}")) for kind in FLOAT8}
    legacy = {"_use_new_zipfile_serialization": False}
    cases: list[tuple[str, Any, dict[str, Any], dict[str, torch.Tensor]]] = [
        ("crowded", saved, {}, tensors),
        ("crowded-legacy", saved, legacy, tensors),
        ("protocol-1", {"weight": weight}, {"pickle_protocol": 1, **legacy}, {"weight": weight}),
        ("crowded-protocol-5", saved, {"pickle_protocol": 5}, tensors),
        ("float8", float8, {}, float8),
        ("list", [3, weight], {}, {"1": weight}),
        ("tensor", weight, {}, {"tensor": weight}),
        # With 21 characters, the first entry of the directory is as long as the zip64 records.
        ("checkpoint_epoch_0010", {"weight": weight}, {}, {"weight": weight}),
    ]
    expected = {}
    for case, root, options, found in cases:
        # The legacy form would copy each module's source code and its path into the file.
        with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "")):
            torch.save(root, folder / f"{case}.pt", **options)
        for name, tensor in found.items():
            expected[f"{case}.{name}"] = tensor.detach().float().contiguous().clone()
    save_file(expected, folder / "expected.safetensors")
