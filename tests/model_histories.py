"""Logs of a made-up model, with the series that a user's model has. Nothing is measured."""

from typing import ClassVar

from histories import NoRepository, commit, noisy
from records import record

from rlxbench import Model
from rlxbench.analysis.compare.stored_comparison import compare_stored
from rlxbench.analysis.history.review import review
from rlxbench.core import series
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Status
from rlxbench.patterns.preparing import prepare
from rlxbench.store.asv_files.index import Index
from rlxbench.store.rig_folder import RigFolder


class Decoder(Model):
    backend = "torch"
    sizes: ClassVar = {"small": (16,)}
    policies = ("f32", "bf16")
    series = tuple(each for each in series.ALL if each not in (series.THROUGHPUT, series.RELATIVE))
    throughput_unit = "tokens/s"
    items_per_call = 123
    n: int

    def inputs(self, draw): ...

    def build(self): ...


CATALOG = Catalog({"decoder": prepare(Decoder)}, suites={"decoder": "models.Suite"})
NEW_VERSIONS = {"peak_memory": 2, "gflops": 2}
UNCHECKED = {"checked": False, "reference": None, "error": None}


def figures(p50=0.01, mean=None, **others):
    """Return the figures of one run. A figure that is None is left out."""
    mean = mean or p50
    usual = {"p50": p50, "gflops": 1 / p50, "mean": mean, "throughput": 123 / mean, "peak_memory": 10**6}
    return {key: value for key, value in (usual | others).items() if value is not None}


def runs(times, stalls=None, **others):
    """Return the fields of one record per time, with noise. `stalls` has each run's mean over its median."""
    medians = noisy(times, 0.02)
    ratios = noisy(stalls or [1] * len(times), 0.04, seed=1)
    return [{"figures": figures(p50, p50 * ratio, **others)} for p50, ratio in zip(medians, ratios, strict=True)]


def by_first_release(p50=0.01, **others):
    """Return the fields of a record that has none of the later series."""
    return {"figures": {"p50": p50, "gflops": 1 / p50, "peak_memory": 10**6, **others}, "series_versions": {}}


def measurement(**fields):
    cell = {"suite": "models.Suite", "pattern": "decoder", "device": "torch-cuda", "size": "small", "error": 1e-7}
    status = fields.pop("status", Status.OK)
    return record(status, **cell | {"series_versions": NEW_VERSIONS} | fields)


def write_logs(folder, history, commits=commit, catalog=CATALOG):
    """Write a results folder with one run for each item of `history`, which has the fields of its record."""
    rig = RigFolder(folder / "rig")
    for run, fields in enumerate(history):
        rig.append(commits(run), measurement(commit=commits(run), commit_date=1e9 + run, **fields))
    Index().with_suites_of(catalog).write(folder)
    return folder


def compare_last_two(folder, history):
    write_logs(folder, history)
    return compare_stored(folder, NoRepository(folder), [commit(len(history) - 2), commit(len(history) - 1)])


def review_of(folder, history):
    return review(write_logs(folder, history), NoRepository(folder), folder)


def verdicts(comparison):
    return {judgement.series_id.series.key: judgement.verdict for judgement in comparison.judgements}
