"""Examining a rig: reading its sensors, and measuring its noise and its ceilings."""

import math
import statistics
from collections.abc import Callable
from dataclasses import replace

from rlxbench.backends.devices import DEVICES
from rlxbench.core.cell import Cell
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.series import TIME
from rlxbench.measure.ceilings import all_wanted_on, by_promise, ceilings, keep
from rlxbench.measure.rig.check import Check, Fitness
from rlxbench.measure.rig.gpu import Gpu
from rlxbench.measure.runner import Runner
from rlxbench.project.project import catalog_here, maybe_project, settings_here
from rlxbench.project.settings.profile import Profile, WhenUnfit
from rlxbench.report.doctor import Diagnosis

# These three were chosen by hand. The first two keep the command short, at the price of a rough figure.
_WATCH_SECONDS = 0.5  # for which the rig's load is watched
_NOISE_PROCESSES = 4
_NOISY_FROM = 0.05  # as a standard deviation of log times; from here, stored runs can hardly show a change of 10 %


def diagnose(machine: str | None, profile_name: str | None, notify: Callable[[str], None], *, quick: bool) -> Diagnosis:
    """Examine the rig. Nothing is measured if it is unfit, or with `quick`. A project's results get the ceilings."""
    project = maybe_project()
    rig, profile = settings_here(catalog_here(), machine, profile_name)
    budget = replace(profile.budget, when_unfit=WhenUnfit.IGNORE)  # An unfit rig is to be reported, not waited for.
    with Runner(rig, budget, notify=notify) as runner:
        checks = _read_sensors(runner, profile)
        is_fit = all(check.state is not Fitness.UNFIT for check in checks)
        devices = _one_device_per_processor(runner, profile) if is_fit and not quick else []
        checks += [_check_noise(runner, device) for device in devices]
    if not devices:
        detail = "not measured" if is_fit else "not measured, as the rig is unfit"
        checks.append(Check("noise", Fitness.UNKNOWN, detail))
    rig_ceilings = ceilings(rig, budget, all_wanted_on(devices), notify, afresh=True)
    if project and devices:
        keep(project.results / rig.name, rig_ceilings)
    return Diagnosis(rig.name, is_fit, checks, rig_ceilings)


def _read_sensors(runner: Runner, profile: Profile) -> list[Check]:
    """Return the checks for work on a GPU and for work on the CPU. Where both have one, the CPU's is kept."""
    for_gpu = runner.monitor.check(_gpu_to_check(runner, profile), seconds=_WATCH_SECONDS)
    for_cpu = runner.monitor.check(None, seconds=_WATCH_SECONDS)
    return list({check.name: check for check in (*for_gpu, *for_cpu)}.values())


def _gpu_to_check(runner: Runner, profile: Profile) -> Gpu:
    """Return the card of the profile's most promising accelerator whose sensors answer. No worker starts for this.

    With a profile for the CPU alone, it is the card that any other profile would use.
    """
    accelerators = [name for name in DEVICES if DEVICES[name].is_accelerator]
    chosen = [name for name in profile.choice.device_names if name in accelerators]
    gpus = (runner.workers.gpu_of(device) for device in by_promise(chosen or accelerators))
    return next((gpu for gpu in gpus if gpu and gpu.is_readable()), Gpu())


def _one_device_per_processor(runner: Runner, profile: Profile) -> list[str]:
    """Return, for the CPU and for each accelerator, the most promising of the profile's devices that starts."""
    device_by_processor: dict[str, str] = {}
    for device in by_promise(profile.choice.device_names):
        processor = DEVICES[device].processor
        if processor not in device_by_processor and runner.probe(device) is None:
            device_by_processor[processor] = device
    return list(device_by_processor.values())


def _check_noise(runner: Runner, device: str) -> Check:
    """Measure one matrix product in several worker processes, and report how much its time varies between them."""
    size = "small" if DEVICES[device].lock == "cpu" else "medium"
    cell = Cell("matmul", "default", size, "f32", device)
    log_times: list[float] = []
    for _ in range(_NOISE_PROCESSES):
        if log_times:
            runner.use(WORKING_TREE)  # This ends the workers, so that the next measurement has a new one.
        outcome = runner.measure(cell)
        if not outcome.figures:
            return Check("noise", Fitness.UNKNOWN, f"{cell} {outcome.status}: {outcome.reason}")
        log_times.append(math.log(outcome.figures[TIME.key]))
    noise = statistics.stdev(log_times)
    detail = f"{cell} varies by {100 * noise:.1f} % between {_NOISE_PROCESSES} processes"
    if noise > _NOISY_FROM:
        remedy = "Judge small changes with `rlxbench gate`, which cancels much of it."
        return Check("noise", Fitness.WARNING, detail, remedy)
    return Check("noise", Fitness.OK, detail)
