"""Models on another package's backend, which converts and checks them through its `ArrayBackend` methods."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlxbench.backends.base import Code, Unsupported
from rlxbench.backends.models.framework import Framework, Setting
from rlxbench.backends.models.instance import Instance
from rlxbench.core.ops import Tensor
from rlxbench.core.policy import Policy


class PluginFramework(Framework):
    has_writable_arrays = False  # The interface has no way to copy one.

    def require(self, policy: Policy) -> None:
        if policy.is_quantized or policy is Policy.NATIVE:
            raise Unsupported(f"this backend has no {policy} policy")

    def upload(self, array: np.ndarray, dtype: str, setting: Setting) -> Tensor:
        return array.astype(dtype) if setting.dtype == "float64" else self.backend.upload(array, dtype)

    def convert(self, code: Any, setting: Setting) -> Any:
        return code if setting.dtype == "float64" else self.backend.adopt(code, setting.policy)

    def wait(self, result: Any) -> None:
        self.backend.wait(result)

    def run_reference(self, instance: Instance) -> tuple[Any, int | None]:
        if instance.setting.dtype != "float64":
            return super().run_reference(instance)

        def call(code: Code, tensors: Mapping[str, Tensor]) -> Any:
            return instance.call(code, tensors)

        return self.backend.in_float64(instance.code, instance.take_arguments(), call)


FRAMEWORK = PluginFramework
