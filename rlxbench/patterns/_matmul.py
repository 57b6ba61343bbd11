"""x · w."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rlxbench._ops import Ops, Tensor
from rlxbench.patterns._base import Draw, Pattern


@dataclass(frozen=True)
class Matmul(Pattern):
    name = "matmul"
    version = 1
    sizes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        "tiny": (8, 64, 64),
        "small": (256, 256, 256),
        "medium": (1024, 1024, 1024),
        "large": (4096, 4096, 4096),
    }

    m: int
    k: int
    n: int

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    def inputs(self, draw: Draw) -> dict[str, np.ndarray]:
        return {"x": draw.activation(self.m, self.k), "w": draw.weight(self.k, self.n)}

    def forward(self, ops: Ops, x: Tensor, w: Tensor) -> Tensor:
        return ops.matmul(x, w)

    def reference(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        return x @ w
