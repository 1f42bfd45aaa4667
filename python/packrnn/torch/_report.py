"""Which code ran each recurrent module, and why."""

from dataclasses import dataclass

from torch import nn

from ._layers import Accelerated
from ._usage import Runner, Usage, usage_of


@dataclass(frozen=True)
class Report:
    """Which code ran one recurrent module."""

    name: str
    """Its name in the model."""
    path: Runner | None
    """What ran its last call, or None before the first."""
    reason: str
    packrnn_calls: int
    pytorch_calls: int
    """The calls, and backward passes, that packrnn handed to PyTorch."""

    def __str__(self) -> str:
        return (
            f"{self.name or 'the model'}: {self.path or 'no path yet'}, since {self.reason} "
            f"({self.packrnn_calls} calls on packrnn, {self.pytorch_calls} handed to PyTorch)"
        )


def explain(model: nn.Module) -> list[Report]:
    """A report for each LSTM, GRU and RNN in `model`, which may itself be one."""
    reports = []
    for name, module in model.named_modules():
        if isinstance(module, nn.RNNBase):
            if isinstance(module, Accelerated):
                own = usage_of(module)
            else:
                own = Usage(path="pytorch", reason="it is not accelerated")
            calls = own.calls["packrnn"], own.calls["pytorch"]
            reports.append(Report(name, own.path, own.reason, *calls))
    return reports
