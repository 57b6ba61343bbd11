"""The cells that every backend must get right or decline: small, and at shapes that no tile divides."""

from collections.abc import Iterator
from dataclasses import replace

from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Cell, Outcome, Status
from rlxbench.core.errors import choose
from rlxbench.core.policy import FLOAT_POLICIES
from rlxbench.measure.runner import Runner
from rlxbench.patterns.built_in import PATTERNS
from rlxbench.project.project import project_folder
from rlxbench.project.settings.machine import rig_name
from rlxbench.project.settings.profile import Budget, WhenUnfit
from rlxbench.project.settings.rigs_file import load_rig

# The sizes to try, by pattern. A model is tried under every policy, and a kernel in every variant.
MODELS = {
    "matmul": "33x70x19",
    "matmul_gelu": "17x40x65",
    "ffn": "2x19x48x3x72",
    "attention": "2x19x48x3x72",
    "bert_layer": "2x19x48x3x72",
}
KERNELS = {
    "unary": ["4099"],
    "layer_norm": ["37x131", "small"],
    "fft": ["b16-n12", "b1-n15", "b64-n20", "b4-n64", "b4-n4096"],
    "welch_peaks": ["small", "5x1024x3x16", "3x10x2x6"],
    "optimizer": ["140003"],
    "autodiff": ["2x13x50x3x6"],
    "nth_order": ["small"],
    "resize_fusion": ["2x3x5x7"],
    "batch_region": ["3x5x3x7"],
}
# Rounding the operands must show in the error, or float32 is posing as something cheaper.
# Each limit is a fraction of its type's unit roundoff, which is 5e-4 for float16 and 4e-3 for bfloat16.
_LEAST_ERRORS = {"f16": 1e-4, "mixed": 1e-4, "bf16": 1e-3}


def conform(device: str) -> list[Outcome]:
    """Try every conformance cell on the device, and return the outcomes."""
    device = choose("device", device, DEVICES)
    rig = load_rig(rig_name(None), project_folder())  # It may name the device's interpreter and options.
    budget = Budget(min_seconds=0, max_seconds=0, when_unfit=WhenUnfit.IGNORE)
    with Runner(rig, budget, required=[device]) as runner:
        outcomes = [judged(runner.measure(cell)) for cell in _cells(device)]
    if all(outcome.status is Status.SKIPPED for outcome in outcomes):
        outcomes[0] = replace(outcomes[0], status=Status.FAILED, reason="the device declines every cell")
    return outcomes


def judged(outcome: Outcome) -> Outcome:
    """Return the outcome, as wrong if it is too exact to have been computed under its policy."""
    least = _LEAST_ERRORS.get(outcome.cell.policy, 0) if outcome.cell.pattern in MODELS else 0
    if outcome.status is Status.OK and (outcome.error or 0) < least:
        reason = f"the error is only {outcome.error:.1g}, so the work was not done in {outcome.cell.policy}"
        return Outcome(outcome.cell, Status.WRONG, reason, error=outcome.error)
    return outcome


def _cells(device: str) -> Iterator[Cell]:
    for policy in map(str, FLOAT_POLICIES):
        yield from (Cell(pattern, "default", size, policy, device) for pattern, size in MODELS.items())
    for pattern, sizes in KERNELS.items():
        for size in sizes:
            yield from (Cell(pattern, variant, size, "f32", device) for variant in PATTERNS[pattern].variants)
    for policy in ("f16", "bf16"):
        yield from (Cell("unary", variant, "4099", policy, device) for variant in ("gelu", "round", "tan"))
        yield Cell("layer_norm", "default", "small", policy, device)
