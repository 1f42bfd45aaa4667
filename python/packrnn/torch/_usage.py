"""What is kept for each module between its calls."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal
from weakref import WeakKeyDictionary

from torch import nn

from .._native import Network

Runner = Literal["packrnn", "pytorch"]


@dataclass
class Usage:
    # By the number of the first layer that each holds.
    networks: defaultdict[int, Network] = field(default_factory=lambda: defaultdict(Network))
    calls: dict[Runner, int] = field(default_factory=lambda: {"packrnn": 0, "pytorch": 0})
    path: Runner | None = None
    reason: str = "no call has reached packrnn"

    def note(self, path: Runner, reason: str) -> None:
        self.calls[path] += 1
        self.path, self.reason = path, reason


# It is kept outside the modules, so that pickles and copies of them hold nothing of Rust's.
USAGES: WeakKeyDictionary[nn.Module, Usage] = WeakKeyDictionary()


def usage_of(module: nn.Module) -> Usage:
    return USAGES.get(module) or USAGES.setdefault(module, Usage())
