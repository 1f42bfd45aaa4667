"""packrnn's generator and dropout masks, so that PyTorch can be given the same draws."""

import math
from typing import Any

import numpy as np
import torch

WORD = (1 << 64) - 1


def rotate(x: int, by: int) -> int:
    return (x << by | x >> (64 - by)) & WORD


class Rng:
    """xoshiro256++, seeded through SplitMix64."""

    def __init__(self, seed: int) -> None:
        self.state = []
        for _ in range(4):
            z = seed = (seed + 0x9E3779B97F4A7C15) & WORD
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & WORD
            z = (z ^ z >> 27) * 0x94D049BB133111EB & WORD
            self.state.append(z ^ z >> 31)

    def bits(self) -> int:
        a, b, c, d = self.state
        self.state = [a ^ d ^ b, b ^ c ^ a, (c ^ a ^ b << 17) & WORD, rotate(d ^ b, 45)]
        return (rotate((a + d) & WORD, 23) + a) & WORD

    def fork(self) -> "Rng":
        return Rng(self.bits())

    def below(self, bound: int) -> int:
        return self.bits() * bound >> 64

    def normal(self) -> float:
        first, second = ((self.bits() >> 40) / (1 << 24) for _ in range(2))
        return math.sqrt(-2 * math.log(1 - first)) * math.cos(math.tau * second)

    def shuffle(self, items: list[Any]) -> None:
        for last in reversed(range(1, len(items))):
            other = self.below(last + 1)
            items[last], items[other] = items[other], items[last]

    def mask(self, p: float, *shape: int) -> torch.Tensor:
        """Factors of 0 and 1 / (1 - p). With p = 0 nothing is drawn."""
        if p == 0:
            return torch.ones(shape)
        seed = self.bits()
        x = np.arange(math.prod(shape), dtype=np.uint32) ^ np.uint32(seed & 0xFFFFFFFF)
        for addend in (seed >> 32, 0):
            x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
            x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
            x = (x ^ x >> 16) + np.uint32(addend)
        kept = torch.from_numpy(x >> 8 >= int(np.float32(p) * (1 << 24))).view(shape)
        return kept / (1 - p)


def at(seed: int, *path: int) -> Rng:
    """The trainer's generator: (0, epoch) for the batches, and (1, step, rank) for dropout."""
    rng = Rng(seed)
    for turn in path:
        rng = Rng(rng.bits() ^ turn)
    return rng
