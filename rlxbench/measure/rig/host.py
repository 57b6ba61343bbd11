"""Checking the CPU's throttling, its governor and the power supply, through sysfs on Linux and `pmset` on macOS."""

import re
import subprocess
import sys
from pathlib import Path

from rlxbench.measure.rig.check import Check, Fitness, read_sensor_number, read_sensor_text

_COOLING_REMEDY = "Let it cool, and check its fans and vents."
_ON_BATTERY = Check("battery", Fitness.UNFIT, "it runs on its battery", "Plug it in.")
_ON_MAINS = Check("battery", Fitness.OK, "it runs on mains power")
# The clock is read before and after every cell, so only this many cores are asked. Chosen by hand.
_MAX_CLOCKS_READ = 8


class Linux:
    """The sensors of a Linux host."""

    def __init__(self, sysfs: Path = Path("/sys")) -> None:
        cpus = sysfs / "devices/system/cpu"
        self._throttle_counters = list(cpus.glob("cpu[0-9]*/thermal_throttle/*_count"))
        self._cpufreq_policies = list(cpus.glob("cpufreq/policy*"))
        self._supplies = list(sysfs.glob("class/power_supply/*"))
        coolers = sysfs.glob("class/thermal/cooling_device*")
        self._cpu_coolers = [cooler for cooler in coolers if _matches(cooler / "type", "Processor|cpufreq.*")]
        sensors = [each for each in sysfs.glob("class/hwmon/*") if _matches(each / "name", "coretemp|k10temp|cpu.*")]
        self._thermometers = [sensor / "temp1_input" for sensor in sensors]
        self._throttle_events = self._count_throttle_events()

    def reading(self) -> dict[str, float]:
        """Return the highest clock and temperature that can be read, for the log."""
        clocks = [policy / "scaling_cur_freq" for policy in self._cpufreq_policies[:_MAX_CLOCKS_READ]]
        # The files are in kilohertz and in thousandths of a degree.
        readings = {"cpu_mhz": _highest(clocks) / 1000, "cpu_celsius": _highest(self._thermometers) / 1000}
        return {name: value for name, value in readings.items() if value}

    def checks(self) -> list[Check]:
        """Check throttling since the last call, the governor and the battery."""
        return [self._throttling(), self._governor(), self._battery()]

    def _count_throttle_events(self) -> int:
        return sum(filter(None, map(read_sensor_number, self._throttle_counters)))

    def _throttling(self) -> Check:
        """Check whether the CPU has been throttled since the last call, or is being cooled now."""
        before = self._throttle_events
        self._throttle_events = self._count_throttle_events()
        if self._throttle_events > before or any(
            read_sensor_number(cooler / "cur_state") for cooler in self._cpu_coolers
        ):
            return Check("cpu throttling", Fitness.UNFIT, "the CPU is being slowed for heat or power", _COOLING_REMEDY)
        # Nearly every PC lists its processors as cooling devices, in use or not, so idle ones prove nothing.
        if not self._throttle_counters:
            return Check("cpu throttling", Fitness.UNKNOWN, "this CPU or virtual machine does not count it")
        return Check("cpu throttling", Fitness.OK, "none")

    def _governor(self) -> Check:
        """Check that every core uses the `performance` governor. Any other is only a warning."""
        governors = {read_sensor_text(policy / "scaling_governor") for policy in self._cpufreq_policies}
        names = sorted(filter(None, governors))
        if not names:
            return Check("governor", Fitness.UNKNOWN, "the system does not show one")
        if names == ["performance"]:
            return Check("governor", Fitness.OK, "performance")
        return Check("governor", Fitness.WARNING, ", ".join(names), "Run `sudo cpupower frequency-set -g performance`.")

    def _battery(self) -> Check:
        """Check that the rig is not running on its battery."""
        for supply in self._supplies:
            # A wireless mouse has a battery too, whose scope is "Device".
            powers_the_rig = _matches(supply / "type", "Battery") and not _matches(supply / "scope", "Device")
            if powers_the_rig and _matches(supply / "status", "Discharging"):
                return _ON_BATTERY
        return _ON_MAINS if self._supplies else Check("battery", Fitness.UNKNOWN, "the system lists no power supply")


class Mac:
    """The sensors of a macOS host."""

    def reading(self) -> dict[str, float]:
        """Return nothing, because reading clocks, temperature and power needs root on macOS."""
        return {}

    def checks(self) -> list[Check]:
        return [self._throttling(), self._power_mode(), self._battery()]

    def _throttling(self) -> Check:
        text = _pmset("therm")
        limits = [int(limit) for limit in re.findall(r"CPU_(?:Speed|Scheduler)_Limit\s*=\s*(\d+)", text)]
        if min(limits, default=100) < 100:
            return Check("cpu throttling", Fitness.UNFIT, f"macOS holds the CPU to {min(limits)} %", _COOLING_REMEDY)
        if re.search(r"(?i)(thermal|performance) warning level\D{0,12}[1-9]", text):
            return Check("cpu throttling", Fitness.UNFIT, "macOS has raised a thermal warning", _COOLING_REMEDY)
        if limits:
            return Check("cpu throttling", Fitness.OK, "none")
        return Check("cpu throttling", Fitness.UNKNOWN, "pmset reports no limits, as is usual on Apple silicon")

    def _power_mode(self) -> Check:
        """Check for Low Power Mode, which is reported under the same name as Linux's governor."""
        found = re.search(r"(?m)^\s*(?:low)?powermode\s+(\d)", _pmset("live"))
        if not found:
            return Check("governor", Fitness.UNKNOWN, "pmset shows no power mode")
        if found[1] == "1":
            return Check("governor", Fitness.UNFIT, "Low Power Mode is on", "Turn it off in System Settings.")
        return Check("governor", Fitness.OK, "Low Power Mode is off")

    def _battery(self) -> Check:
        text = _pmset("batt")
        if "'Battery Power'" in text or "'UPS Power'" in text:
            return _ON_BATTERY
        return _ON_MAINS if "'AC Power'" in text else Check("battery", Fitness.UNKNOWN, "pmset names no power source")


def this_host() -> Linux | Mac:
    """Return the sensors of this operating system."""
    return Mac() if sys.platform == "darwin" else Linux()


def _matches(path: Path, pattern: str) -> bool:
    """Return whether a file's whole text matches a regular expression."""
    return re.fullmatch(pattern, read_sensor_text(path) or "") is not None


def _highest(paths: list[Path]) -> int:
    """Return the highest number in these files, or 0 if none can be read."""
    return max(filter(None, map(read_sensor_number, paths)), default=0)


def _pmset(what: str) -> str:
    """Return the output of `pmset -g WHAT`, which is empty if the command cannot be run."""
    try:
        return subprocess.run(["pmset", "-g", what], capture_output=True, text=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
