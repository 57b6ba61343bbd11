"""The kernels that read and write each element once."""

from rlxbench.backends.wgpu._dispatch import Dispatch, Target, workgroup_needs
from rlxbench.backends.wgpu._views import View, ceil_div

_THREADS = 128


def elementwise(target: Target, op: str, out: View, *inputs: View) -> Dispatch:
    target.require("the elementwise kernel", workgroup_needs(_THREADS, 0))
    quads = ceil_div(out.block.count, 4)
    reads = {f"x{index}": view for index, view in enumerate(inputs)}
    groups = ceil_div(quads, _THREADS)
    return target.dispatch("elementwise", groups, reads, {"out": out}, op=op, quads=quads, threads=_THREADS)


def layer_norm(
    target: Target, out: View, x: View, residual: View | None, scale: View, shift: View, eps: float
) -> Dispatch:
    target.require("the layer_norm kernel", workgroup_needs(_THREADS, 8 * _THREADS))
    height, width = x.shape
    across = min(_THREADS, 1 << (ceil_div(width, 16) - 1).bit_length())  # about four quads a thread
    rows = _THREADS // across
    reads = {"x": x, "scale": scale.reshaped((1, width)), "shift": shift.reshaped((1, width))}
    reads |= {"residual": residual} if residual else {}
    return target.dispatch("layer_norm", ceil_div(height, rows), reads, {"out": out}, rows=rows, across=across, eps=eps)
