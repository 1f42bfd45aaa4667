"""Fast recurrent networks on a CPU.

This module runs trained networks, and needs only NumPy. `packrnn.torch` has the layers for PyTorch.
"""

from . import _native
from ._native import LanguageModel, Likelihood, Rnn, Translation, Translator, release_buffers

__all__ = ["LanguageModel", "Likelihood", "Rnn", "Translation", "Translator", "release_buffers"]
__version__ = _native.VERSION
