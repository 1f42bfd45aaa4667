from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .torch._recurrence import Call, Options

_Cell: TypeAlias = Literal[
    "lstm", "gru", "gru_reset_first", "rnn_tanh", "rnn_relu", "layer_norm_lstm", "layer_norm_gru"
]
_Precision: TypeAlias = Literal["f32", "bf16", "int8"]
_Path: TypeAlias = str | PathLike[str]
_Floats: TypeAlias = NDArray[np.float32]
# `h`, or `(h, c)` for an LSTM. Which one comes back depends on the cell.
_StateIn: TypeAlias = ArrayLike | tuple[ArrayLike, ArrayLike] | None
_StateOut: TypeAlias = Any
# The DLPack capsule of a contiguous f32 tensor. It can be passed once.
_Capsule: TypeAlias = object

__all__ = [
    "VERSION",
    "CrfBatch",
    "LanguageModel",
    "Likelihood",
    "Network",
    "Padding",
    "Record",
    "Rnn",
    "Translation",
    "Translator",
    "check_options",
    "forbidden_by_bio",
    "has_bf16",
    "panic_for_tests",
    "release_buffers",
    "run_program",
    "use_openmp_of",
]

VERSION: str

@final
class Rnn:
    def __new__(
        cls,
        cell: _Cell,
        weights: Mapping[str, ArrayLike],
        *,
        batch_first: bool = False,
        precision: _Precision = "f32",
        raw_inputs: bool | None = None,
    ) -> Rnn: ...
    @staticmethod
    def load(
        cell: _Cell,
        path: _Path,
        *,
        prefix: str = "",
        batch_first: bool = False,
        precision: _Precision = "f32",
        raw_inputs: bool | None = None,
    ) -> Rnn: ...
    @staticmethod
    def load_onnx(
        path: _Path,
        nodes: Sequence[str] | None = None,
        *,
        batch_first: bool = False,
        precision: _Precision = "f32",
        raw_inputs: bool | None = None,
    ) -> Rnn: ...
    def save_onnx(self, path: _Path, *, takes_state: bool = False) -> None: ...
    def forward(
        self,
        input: ArrayLike,
        state: _StateIn = None,
        *,
        lengths: Sequence[int] | NDArray[np.integer[Any]] | None = None,
        resets: ArrayLike | None = None,
    ) -> tuple[_Floats, _StateOut]: ...
    __call__ = forward
    def step(self, input: ArrayLike, state: _StateIn = None) -> tuple[_Floats, _StateOut]: ...

@final
class Likelihood:
    @property
    def tokens(self) -> int: ...
    @property
    def log_probability(self) -> float: ...
    @property
    def perplexity(self) -> float: ...

@final
class LanguageModel:
    @staticmethod
    def load(folder: _Path, *, precision: _Precision = "f32") -> LanguageModel: ...
    def generate(
        self,
        prompt: str = "",
        *,
        tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 1,
    ) -> str: ...
    def evaluate(self, text: str) -> Likelihood: ...

@final
class Translation:
    @property
    def text(self) -> str: ...
    @property
    def log_probability(self) -> float: ...
    @property
    def score(self) -> float: ...

@final
class Translator:
    @staticmethod
    def load(folder: _Path, *, precision: _Precision = "f32") -> Translator: ...
    def translate(
        self,
        lines: Sequence[str],
        *,
        beam: int = 5,
        length_penalty: float = 1.0,
        min_length: int = 0,
        max_length: int | None = None,
        replace_unknown: bool = False,
    ) -> list[str]: ...
    def n_best(
        self,
        lines: Sequence[str],
        count: int,
        *,
        beam: int = 5,
        length_penalty: float = 1.0,
        min_length: int = 0,
        max_length: int | None = None,
        replace_unknown: bool = False,
    ) -> list[list[Translation]]: ...
    def score(self, pairs: Sequence[Sequence[str]]) -> list[Likelihood]: ...

def release_buffers() -> None: ...
def run_program(arguments: Sequence[str]) -> int: ...

# The rest serves `packrnn.torch`.

@final
class Network:
    def __new__(cls) -> Network: ...
    def forward(
        self,
        call: Call,
        input: _Capsule,
        state: Sequence[_Capsule],
        weights: Sequence[_Capsule],
        trained: Sequence[bool] | None,
        threads: int,
    ) -> tuple[list[_Floats], Record | None]: ...

@final
class Record:
    def is_usable_with(self, input: _Capsule) -> bool: ...
    def backward(
        self,
        input: _Capsule,
        d_output: _Capsule | None,
        d_state: Sequence[_Capsule],
        wants_input: bool,
        threads: int,
    ) -> tuple[_Floats | None, list[_Floats], list[_Floats | None]]: ...

@final
class Padding:
    def __new__(
        cls, batch_sizes: Sequence[int], unsorted_indices: Sequence[int] | None, steps: int
    ) -> Padding: ...
    @property
    def lengths(self) -> list[int]: ...
    def axes(self, batch_first: bool) -> list[int]: ...
    def rows(self, batch_first: bool) -> NDArray[np.int64]: ...
    def pack(self, padded: _Capsule, batch_first: bool, threads: int) -> _Floats: ...
    def pad(self, data: _Capsule, batch_first: bool, value: float, threads: int) -> _Floats: ...

@final
class CrfBatch:
    def __new__(
        cls,
        emissions: _Capsule,
        lengths: Sequence[int],
        weights: Sequence[_Capsule],
        forbidden: Sequence[bool] | None,
    ) -> CrfBatch: ...
    def losses(self, tags: Sequence[int], threads: int) -> _Floats: ...
    def gradients(self, tags: Sequence[int], d_losses: _Capsule, threads: int) -> list[_Floats]: ...
    def decode(self, threads: int) -> NDArray[np.int64]: ...
    def marginals(self, threads: int) -> _Floats: ...

def forbidden_by_bio(names: Sequence[str]) -> list[tuple[int | None, int]]: ...
def check_options(options: Options) -> None: ...
def has_bf16() -> bool: ...
def use_openmp_of(library: _Path) -> None: ...
def panic_for_tests(threads: int) -> None: ...
