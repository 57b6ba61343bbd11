"""The second product that a rig's ceiling is measured on. Reports do not offer it as a pattern."""

import numpy as np

from rlxbench.core.pattern import Draw
from rlxbench.patterns import matmul


class MatmulByColumns(matmul.Matmul):
    """x · w, with w stored column by column, as a linear layer keeps its weights.

    A library may be fast in only one layout: torch's float16 on a CPU can be 40 times as fast in this one.
    """

    name = "matmul_by_columns"

    def inputs(self, draw: Draw) -> dict[str, np.ndarray]:
        inputs = super().inputs(draw)
        return inputs | {"w": np.asfortranarray(inputs["w"])}
