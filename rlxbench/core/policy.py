"""Precision policies: the number types that a cell computes in, and the error that each may have."""

from enum import StrEnum


class Policy(StrEnum):
    """How a cell stores its numbers and multiplies its matrices. A device that cannot honour a policy skips it."""

    F32 = "f32"  # IEEE float32, with every reduced-precision shortcut off
    TF32 = "tf32"  # float32 storage, and matrix products in TensorFloat-32
    F16 = "f16"  # float16 storage and operands; kernels may accumulate in float32
    BF16 = "bf16"  # the same in bfloat16
    MIXED = "mixed"  # float32, except that the operands of matrix products are cast to float16 in the timed call
    INT8 = "int8"  # float32, except that a model quantises the operands of its matrix products to 8-bit integers
    FP8 = "fp8"  # the same with 8-bit floating point
    NATIVE = "native"  # A model and its inputs keep their own types.

    @property
    def is_quantized(self) -> bool:
        """Whether a model must convert itself to this policy."""
        return self in (Policy.INT8, Policy.FP8)

    @property
    def storage(self) -> str:
        """The element type of inputs and outputs."""
        return {Policy.F16: "float16", Policy.BF16: "bfloat16"}.get(self, "float32")

    @property
    def element_bytes(self) -> int:
        """The size of one element of an input or output."""
        return 4 if self.storage == "float32" else 2

    @property
    def operand(self) -> str:
        """The element type of a matrix product's operands."""
        return {Policy.MIXED: "float16", Policy.INT8: "int8", Policy.FP8: "float8"}.get(self, self.storage)

    @property
    def error_limit(self) -> float:
        """The largest relative error, ‖output − reference‖ / ‖reference‖, that passes the check.

        Each limit leaves a margin over what correct code measures: about 3e-7 in f32, 6e-4 in f16 and 5e-3 in bf16.
        TF32 measures about 3e-4, so a device that silently uses it fails an f32 cell.
        One product measures about 2e-2 in int8 and 4e-2 in fp8.
        """
        return {Policy.F32: 1e-5, Policy.BF16: 3e-2, Policy.INT8: 0.1, Policy.FP8: 0.2}.get(self, 5e-3)


FLOAT_POLICIES = tuple(policy for policy in Policy if not policy.is_quantized and policy is not Policy.NATIVE)
"""The policies that a backend can apply to any workload."""

# The most of a model's FLOPs that may be in another type than the policy's. Chosen by hand: a half-precision model
# keeps a few small products in float32, and a quantised one also its attention and often its last layer.
OTHER_SHARE_IN_HALF = 0.25
OTHER_SHARE_IN_8_BITS = 0.5
