"""What holds for every finding, in random histories with steps, spikes, gaps and changes of environment."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from histories import NoRepository, commit, noisy, write

from rlxbench.analysis.history.review import review
from rlxbench.report.regressions import as_json
from rlxbench.stats.points import Points

COMMITS = 60
SERIES = 60
NEARBY = 4  # A level must be that of one of this many runs on its side of a change.
STEPS = np.log([1.3, 1.5, 3, 1000])
PLACES = {commit(run): run for run in range(100)}

# Each gives the environment of every commit, from two commits at which it may change.
LAYOUTS = {
    "one environment": lambda runs, first, second: 0 * runs,
    "upgrades": lambda runs, first, second: 1 * (runs >= first) + (runs >= second),
    "rollback": lambda runs, first, second: 1 * ((runs >= first) & (runs < second)),
    "backfill": lambda runs, first, second: 1 * ((runs < first) | (runs >= COMMITS - 1 - second % 3)),
    "backfill and upgrade": lambda runs, first, second: np.where((runs < 8) | (runs >= 57), 2, runs >= second),
    "alternating": lambda runs, first, second: runs % 2,
    "alternating for a while": lambda runs, first, second: np.where(runs < second, runs % 2, 1),
}


@dataclass
class Planted:
    """One series, with what was planted in it. The arrays have an entry for each run in which it was measured."""

    runs: np.ndarray
    environments: np.ndarray
    costs: np.ndarray
    steps: dict[int, float]  # by the first run that shows each
    spikes: list[int]
    shifts: np.ndarray  # by environment
    noise: float

    @property
    def tolerance(self):
        return 4 * self.noise

    @property
    def switches(self):
        return np.flatnonzero(np.diff(self.environments)) + 1

    @property
    def strays(self):
        """The spikes, and the runs that look like one: those alone between a step and a switch that has a shift."""
        is_step = np.isin(self.runs, list(self.steps))
        beside = np.concatenate([self.switches - 1, self.switches + 1]) if self.shifts.any() else []
        return [*self.spikes, *(self.runs[at] for at in np.flatnonzero(is_step) if at in beside)]


def plant(rng, runs, environments):
    is_measured = rng.random(len(runs)) >= rng.choice([0, 0.1])
    runs, environments = runs[is_measured], environments[is_measured]
    noise = rng.choice([0.005, 0.01, 0.02])
    shifts = rng.choice([0, 1]) * rng.permutation([0, 0.12, 0.6])
    costs = shifts[environments] + rng.normal(0, noise, len(runs))
    # A third of the events are on the first or the newest runs, where a level has the fewest runs to show it.
    places = [
        rng.choice([1, 2, 3, -3, -2, -1]) if rng.random() < 1 / 3 else rng.integers(1, len(runs)) for _ in range(5)
    ]
    steps = {}
    for run in runs[places[: rng.integers(4)]].tolist():
        if all(abs(run - other) > 2 * NEARBY for other in steps):
            steps[run] = rng.choice(STEPS) * rng.choice([1, -1])
            costs[runs >= run] += steps[run]
    spikes = sorted(set(runs[places[3 : 3 + rng.integers(3)]].tolist()))
    for run in spikes:
        costs[runs == run] += rng.choice(STEPS) * rng.choice([1, 1, -1])
    return Planted(runs, environments, costs, steps, spikes, shifts, noise)


def reviewed(folder):
    """Return the JSON rows of each series, with the runs of their ranges, and the fitted series."""
    found = review(folder, NoRepository(folder), folder)
    report = as_json(found)
    rows = defaultdict(list)
    for row in report["regressions"] + report["improvements"] + report["environment_changes"]:
        rows[row["benchmark"]].append(row | {"at": PLACES[row["commit"]], "size": np.log(row["after"] / row["before"])})
    return rows, {fitted.series_id.benchmark: fitted for fitted in found.survey.fitted_series}


def sides_of(series, row):
    """Return the costs just before and just after a row. A step compares the runs of one environment."""
    is_comparable = np.full(len(series.runs), True)
    if row["state"] != "environment":
        is_comparable = series.environments == series.environments[series.runs == row["at"]]
    before = series.costs[is_comparable & (series.runs < row["at"])][-NEARBY:]
    after = series.costs[is_comparable & (series.runs >= row["at"])]
    return before, after if row["kind"] == "drift" else after[:NEARBY]


def contradictions(series, rows):
    for row in rows:
        before, after = sides_of(series, row)
        # The two runs at the change may be spikes, and the next ones then show its direction.
        count = 1 + sum(abs(run - row["at"]) <= NEARBY for run in series.strays)
        moves = (after[:count, None] - before[-count:]) * np.sign(row["change"])
        if row["size"] * row["change"] <= 0 or (abs(row["size"]) > series.tolerance and moves.max() <= 0):
            yield f"the runs contradict {row['change']:+.0%} at {row['at']}"


def invented_levels(series, rows, fitted):
    for row in rows:
        for level, costs in zip((row["before"], row["after"]), sides_of(series, row), strict=True):
            if np.abs(costs - np.log(level)).min() > series.tolerance:
                yield f"no run near {row['at']} had the level {level:.3g}"
    costs = np.log(fitted.points.values)
    for position, level in enumerate(np.log(fitted.values_at(fitted.fit.fitted))):
        if np.abs(costs[max(position - NEARBY, 0) : position + NEARBY + 1] - level).min() > series.tolerance:
            yield f"no run near {fitted.points.runs[position]} had the drawn level {np.exp(level):.3g}"


def rows_of_step(series, rows, run):
    """Return the rows that hold most of a planted step, beyond what the environments' own shifts account for."""
    found = []
    for row in rows:
        position = np.searchsorted(series.runs, row["at"])
        old, new = series.environments[position - 1 : position + 1]
        size, since = row["size"], series.runs[position - 1]
        if row["state"] == "environment":
            size -= series.shifts[new] - series.shifts[old]
        else:
            since = series.runs[:position][series.environments[:position] == new][-1]
        if since - NEARBY < run <= row["at"] + NEARBY and abs(size / series.steps[run] - 1) < 0.5:
            found.append(row)
    return found


def miscounted_steps(series, rows, fitted):
    switches = series.runs[series.switches]
    # An unconfirmed change is not listed if it is a small improvement, or has been undone.
    unlisted = [
        point
        for point in fitted.fit.change_points
        if not point.is_confirmed and (-np.log(2) < point.size < 0 or point.undone_at)
    ]
    run_of = [PLACES[fitted.history.runs[run].commit] for run in fitted.points.runs]
    for run in series.steps:
        found = rows_of_step(series, rows, run)
        # A spike at the end of an environment's runs looks like a step, and one beside a step can cancel it.
        has_spike = any(abs(spike - run) <= NEARBY for spike in series.strays)
        if len(found) > 1 and not has_spike:
            yield f"the step at {run} is counted at {[(row['at'], row['state']) for row in found]}"
        own = series.runs[series.environments == series.environments[series.runs == run]]
        is_plain = not has_spike and own[min(2, len(own) - 1)] < run < own[-min(2, len(own))]
        if any(run_of[point.last_before] < run <= run_of[point.first_after] for point in unlisted):
            continue
        if is_plain and not found:
            yield f"the step at {run} is missed"
        elif is_plain and run not in switches and found[0]["state"] == "environment":
            yield f"the step at {run} is blamed on the environment"


def random_history(folder, layout, seed):
    rng = np.random.default_rng([seed, list(LAYOUTS).index(layout)])
    runs = np.flatnonzero(rng.random(COMMITS) >= rng.choice([0, 0.15]))
    environments = LAYOUTS[layout](np.arange(COMMITS), rng.integers(5, 25), rng.integers(30, 55))
    planted = {f"time_{index}": plant(rng, runs, environments[runs]) for index in range(SERIES)}
    values = {name: dict(zip(each.runs, np.exp(each.costs).tolist(), strict=True)) for name, each in planted.items()}
    columns = {name: [own.get(run, ...) for run in runs] for name, own in values.items()}
    write(folder, columns, runs=runs.tolist(), facts=lambda run: {"os": str(environments[run])})
    return planted


def faults_in(series, rows, fitted):
    return [
        *contradictions(series, rows),
        *invented_levels(series, rows, fitted),
        *miscounted_steps(series, rows, fitted),
    ]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_findings_agree_with_the_runs_and_count_each_step_once(tmp_path, layout, seed):
    planted = random_history(tmp_path, layout, seed)
    rows, fits = reviewed(tmp_path)
    faults = {name: faults_in(series, rows[name], fits[name]) for name, series in planted.items()}
    assert {name: own for name, own in faults.items() if own} == {}


def rows_of(folder, levels, systems):
    write(folder, {"time_a": noisy(levels, 0.005)}, facts=lambda run: {"os": systems[run]})
    return reviewed(folder)[0]["time_a"]


def test_a_backfill_under_a_new_kernel_leaves_one_step(tmp_path):
    (step,) = rows_of(tmp_path, [0.005] * 15 + [0.0075] * 15, ["new"] * 8 + ["old"] * 21 + ["new"])
    assert (step["state"], step["range"]) == ("open", [commit(14), commit(15)])


@pytest.mark.parametrize("later_runs", [0, 1, 2, 10])
def test_one_spike_after_an_improvement_is_an_outlier(tmp_path, later_runs):
    levels = [0.019] * 30 + [15e-6, 15e-6, 0.019, 16e-6] + [15e-6] * later_runs
    (step,) = rows_of(tmp_path, levels, ["same"] * len(levels))
    assert (step["state"], step["at"]) == ("improvement", 30)
    assert (step["before"], step["after"]) == pytest.approx((0.019, 15e-6), rel=0.05)


def test_runs_in_which_the_whole_rig_was_far_off_do_not_move_the_levels(tmp_path):
    weather = np.repeat([1, 2], 20) * np.where(np.arange(40) % 8 == 3, 0.5, 1)
    rows, _ = reviewed(
        write(tmp_path, {f"time_{i}": noisy(weather * noisy([1] * 40, 0.02), 0.002, i + 1) for i in range(40)})
    )
    assert [(row["before"], row["after"]) for row in rows["time_0"]] == [pytest.approx((1, 2), rel=0.02)]


def test_a_step_soon_after_a_smaller_one_starts_from_that_ones_level(tmp_path):
    rows = rows_of(tmp_path, [1] * 20 + [1.3] * 3 + [2] * 20, "a" * 43)
    assert {row["at"]: row["before"] for row in rows} == pytest.approx({20: 1, 23: 1.3}, rel=0.02)


def test_a_rig_that_alternates_has_one_row_for_a_step_and_one_for_its_environments(tmp_path):
    levels = [(1.3 if run >= 20 else 1) * (1.1 if run % 2 else 1) for run in range(40)]
    step, switch = rows_of(tmp_path, levels, "ab" * 20)
    assert (step["state"], step["range"]) == ("open", [commit(19), commit(20)])
    assert (switch["reason"], switch["change"]) == ("os a → b", pytest.approx(0.1, abs=0.02))


@pytest.mark.parametrize("run", [18, 19, 21, 22])
def test_a_step_beside_an_upgrade_that_moved_nothing_is_the_commits(tmp_path, run):
    (step,) = rows_of(tmp_path, [1] * run + [1.5] * (40 - run), "a" * 20 + "b" * 20)
    assert (step["state"], step["at"]) == ("open", run)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ("0b 1b 2a 3a 4b", ["1b 2a", "3a 4b"]),
        ("0a 1b 2a 3b 4a 5b", ["3b 4a", "4a 5b"]),
        ("0a 1a 1b 2b 3b 3a 4a", ["1a 1b", "3b 3a"]),
        ("0a 1a 1b 2a 2b 3a 3b", ["3a 3b"]),
    ],
)
def test_a_change_of_environment_lies_between_neighbours_in_time(figures, expected):
    runs, environments = np.array([(int(run), ord(name)) for run, name in figures.split()]).T
    points = Points(runs, np.ones(len(runs)), np.ones(len(runs)), environments).by_environment()
    names = [f"{run}{chr(name)}" for run, name in zip(points.runs, points.environments, strict=True)]
    assert [f"{names[old]} {names[new]}" for old, new in points.nearest_across_breaks()] == expected
