"""Measure what the digests of ops add to the time of a commit.

    python scripts/digest_cost.py --device torch-cpu jax-cpu wgpu-cpu
    python scripts/digest_cost.py examples/training.py --device torch-cpu

It measures the cells as `track` does, and times each request for a digest. A real commit also takes a build and its
anchors, so there the share is smaller.
"""

import argparse
import time
from unittest import mock

from rlxbench.core.terminal import to_stderr
from rlxbench.measure.loaded_cell import LoadedCell
from rlxbench.measure.runner import Runner
from rlxbench.workflows.working_tree import plan_sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--device", nargs="+", required=True)
    parser.add_argument("--policy", nargs="+")
    parser.add_argument("--size", nargs="+")
    parser.add_argument("--profile")
    arguments = parser.parse_args()
    digest_seconds: list[float] = []
    take_digest = LoadedCell.ops_digest

    def timed_digest(cell: LoadedCell) -> str | None:
        start = time.perf_counter()
        digest = take_digest(cell)
        digest_seconds.append(time.perf_counter() - start)
        return digest

    for device in arguments.device:
        plan = plan_sweep(arguments.patterns, device, arguments.policy, arguments.size, None, arguments.profile, None)
        cells = [cell for cell in plan.cells if not plan.profile.why_excluded(cell)]
        digest_seconds.clear()
        start = time.perf_counter()
        with (
            mock.patch.object(LoadedCell, "ops_digest", timed_digest),
            Runner.for_profile(plan.rig, plan.profile, named=(), notify=to_stderr) as runner,
        ):
            outcomes = [runner.measure(cell) for cell in cells]
        added = sum(digest_seconds)
        without = time.perf_counter() - start - added
        measured = sum(bool(outcome.figures) for outcome in outcomes)
        with_digest = sum(bool(outcome.ops_digest) for outcome in outcomes)
        print(
            f"{device}: {with_digest} of {measured} cells have a digest. "
            f"They add {added:.2f} s to {without:.1f} s, which is {100 * added / without:.1f} %."
        )


if __name__ == "__main__":
    main()
