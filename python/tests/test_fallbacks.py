"""What the kernels do not run goes to PyTorch, and the report says why."""

import copy
from collections.abc import Callable

import packrnn.torch
import pytest
import torch
from packrnn import _native
from support import Layer, assert_as_pytorch, assert_close, batch, each_kind, loss, ours, packed
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode


def dual(m: Layer, x: Tensor) -> object:
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(m(forward_ad.make_dual(x, x.sin()))[0]).tangent


def counted(m: Layer, x: Tensor) -> object:
    with FlopCounterMode(display=False) as counter:
        return m(x), torch.tensor(float(counter.get_total_flops()))


def exported(m: Layer, x: Tensor, strict: bool = False) -> object:
    return torch.export.export(m, (x.detach(),), strict=strict).module()(x.cos())


def penalty_over_two_calls(m: Layer, x: Tensor) -> object:
    result = m(packed(x), m(x)[1])
    return torch.autograd.grad(loss(result), [x, m.weight_hh_l0], create_graph=True)


# What is done, and a word of the reason.
CASES: dict[str, tuple[Callable[[Layer, Tensor], object], str]] = {
    "f64": (lambda m, x: m.double()(x.double()), "float64"),
    "no sequences": (lambda m, x: m(x[:, :0]), "empty"),
    "second derivative": (penalty_over_two_calls, "second derivative"),
    "batched gradients": (
        lambda m, x: torch.autograd.functional.jacobian(lambda v: m(v)[0][0], x, vectorize=True),
        "a gradient",
    ),
    "func.grad": (lambda m, x: torch.func.grad(lambda v: loss(m(v)))(x), "torch.func"),
    "dual numbers": (dual, "forward-mode"),
    "counting operations": (counted, "TorchDispatchMode"),
    "export": (exported, "export"),
    "trace": (lambda m, x: torch.jit._trace.trace(m, x, check_trace=False)(x.cos()), "traced"),
}


@each_kind
@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore")
def test_pytorch_gives_the_result(kind: str, case: str, monkeypatch: pytest.MonkeyPatch) -> None:
    # oneDNN's LSTM has no forward mode, and its operations are not counted.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    layer, (use, word) = ours(kind), CASES[case]
    assert_as_pytorch(layer, use, path="pytorch")
    assert word in packrnn.torch.explain(layer)[0].reason


def test_one_token_of_a_large_gru_unless_it_needs_the_kernels() -> None:
    layer = ours("GRU", hidden_size=512, num_layers=1)
    assert_as_pytorch(copy.deepcopy(layer), lambda m, x: m(x[:1, :1]), path="pytorch")
    assert_as_pytorch(copy.deepcopy(layer), lambda m, x: m(x[:1, :2]))
    layer.regularisers = {"zoneout": 0.1}
    layer(batch()[:1, :1])
    assert packrnn.torch.explain(layer)[0].path == "packrnn"


def test_another_device() -> None:
    layer = ours("LSTM", device="meta")
    assert layer(batch().to("meta"))[0].shape == (6, 4, 14)
    assert "meta" in packrnn.torch.explain(layer)[0].reason


def test_autocast_to_a_type_that_the_kernels_lack() -> None:
    layer, x = ours("GRU"), batch()
    plain = packrnn.torch.restore(copy.deepcopy(layer))
    for dtype in [torch.float16] + ([] if _native.has_bf16() else [torch.bfloat16]):
        with torch.autocast("cpu", dtype):
            assert torch.equal(layer(x)[0], plain(x)[0])
        assert "autocast" in packrnn.torch.explain(layer)[0].reason


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = ours("LSTM")

    def forward(self, x: Tensor) -> Tensor:
        return self.rnn(x.sin())[0].cos()


@pytest.mark.filterwarnings("ignore")
def test_compilers_take_a_model() -> None:
    assert_as_pytorch(Tagger(), lambda m, x: torch.compile(m, backend="aot_eager")(x))
    assert_as_pytorch(Tagger(), lambda m, x: torch.fx.symbolic_trace(m)(x))
    model, x = Tagger(), batch()
    assert_close(model(x), torch.jit._script.script(model)(x))


@pytest.mark.filterwarnings("ignore")
def test_a_strict_export() -> None:
    model, x = Tagger(), batch()
    assert_close(exported(model, x, strict=True), model(x.cos()))
    model.rnn.regularisers["zoneout"] = 0.1
    with pytest.raises(RuntimeError, match="have zoneout"):
        exported(model, x, strict=True)


def test_the_report_names_each_module_and_counts_its_calls() -> None:
    model = nn.ModuleDict({"used": ours("GRU"), "idle": ours("RNN"), "plain": nn.LSTM(2, 2)})
    model["used"](batch())
    model["used"](batch())
    model["used"].double()(batch().double())
    reason = "the input is torch.float64, not torch.float32"
    assert [str(report) for report in packrnn.torch.explain(model)] == [
        f"used: pytorch, since {reason} (2 calls on packrnn, 1 handed to PyTorch)",
        "idle: no path yet, since no call has reached packrnn (0 calls on packrnn, 0 handed to PyTorch)",
        "plain: pytorch, since it is not accelerated (0 calls on packrnn, 0 handed to PyTorch)",
    ]
