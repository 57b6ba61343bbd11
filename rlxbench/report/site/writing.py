"""Writing our pages into a folder."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlxbench.analysis.compare.standing_comparisons import standing_comparisons
from rlxbench.analysis.history.review import Review
from rlxbench.core import series as known_series
from rlxbench.core.catalog import Catalog
from rlxbench.core.verdict import SHARE_THAT_EXPLAINS
from rlxbench.project.git.repository import Repository
from rlxbench.report.numbers import directions_of
from rlxbench.report.regressions import notes_on
from rlxbench.report.site.comparisons import comparison_data
from rlxbench.report.site.files import SiteFiles
from rlxbench.report.site.findings import write_findings
from rlxbench.report.site.rig import PagesByRig, RigPages
from rlxbench.report.site.tiles import RUNS_PER_TILE

FOLDER = "rlxbench"
"""Where our pages are, inside asv's site."""

_VERSION = 3  # of the data. Only the scripts that are published with it read it.
_LONGEST_LISTED_RANGE = 100  # Chosen by hand. In a finding's range of more commits, only the measured ones are listed.
_DIGITS_OF_OTHER_HASHES = 12
# A visitor has not read the manual.
_PLAIN_LABELS = {known_series.TIME: "wall time", known_series.P95: "95th percentile"}


@dataclass(frozen=True)
class About:
    """What the pages need to know of a project, besides the review of its history."""

    project: str
    commit_url: str  # A hash is appended to it.
    results: Path
    repository: Repository
    catalog: Catalog
    is_in_asvs_site: bool = False
    branch: str = "HEAD"
    has_project: bool = True  # It is false if the results were named with `--results`.


def write_pages(folder: Path, review: Review, about: About) -> None:
    """Write the pages and their data into a new folder."""
    files = SiteFiles(folder)
    pages = _pages_by_rig(review, about)
    timeline = review.survey.timeline
    tags = {commit: names for commit, names in about.repository.tags().items() if commit in timeline.places}
    comparisons = []
    for comparison in standing_comparisons(review, about.repository, tags):
        path = files.add_data("comparison", comparison_data(comparison, pages))
        comparisons.append([timeline.places[comparison.base], timeline.places[comparison.head], path])
    commits = _commits_data(review, about.repository, tags)
    units = {series_id.unit for history in review.survey.histories for series_id in history.series_ids}
    files.finish(
        {
            "version": _VERSION,
            "project": about.project,
            "published": time.time(),
            "commitUrl": _commit_url(about.commit_url),
            "isInAsvsSite": about.is_in_asvs_site,
            "isGits": timeline.is_gits,
            "lastPlace": len(timeline.commits) - 1,
            "runsPerTile": RUNS_PER_TILE,
            "branch": about.repository.try_ask("rev-parse", "--abbrev-ref", about.branch) if timeline.is_gits else None,
            "labels": {series.key: _PLAIN_LABELS.get(series, series.label) for series in known_series.ALL},
            "directions": [[unit, directions_of(unit)] for unit in sorted(units)],
            "shareThatExplains": SHARE_THAT_EXPLAINS,
            "aliases": [[name, dict(pattern.aliases)] for name, pattern in about.catalog.patterns.items()],
            "rigs": [rig.write(files) for rig in pages.values()],
            "commits": files.add_data("commits", commits),
            "otherCommits": files.add_data("hashes", _other_commits(review, [place for place, *_ in commits])),
            "findings": write_findings(files, review, pages, has_project=about.has_project),
            "notes": files.add_data("notes", notes_on(review)),
            "noteCount": len(notes_on(review)),
            "comparisons": comparisons,
        }
    )


def _commit_url(configured: str) -> str | None:
    """Return the address to which a hash is appended. A path that lacks its final slash gets one."""
    if not configured.startswith(("https://", "http://")):
        return None
    return f"{configured}/" if configured[-1].isalnum() and "?" not in configured else configured


def _pages_by_rig(review: Review, about: About) -> PagesByRig:
    """Return the pages of each history. A rig that has several asv environments is shown once for each."""
    histories = review.survey.histories
    environment_counts = Counter(history.rig for history in histories)
    pages: dict[tuple[str, str | None], RigPages] = {}
    for history in histories:
        name = f"{history.rig} {history.asv_environment}" if environment_counts[history.rig] > 1 else history.rig
        pages[history.rig, history.asv_environment] = RigPages(name, history, review, about.catalog, about.results)
    return pages


def _commits_data(review: Review, repository: Repository, tags: Mapping[str, Sequence[str]]) -> list[list[Any]]:
    """Return the place, hash, date, subject, author and tags of each commit that a page may name."""
    timeline = review.survey.timeline
    places = {timeline.places[run.commit] for history in review.survey.histories for run in history.runs}
    places.update(timeline.places[commit] for commit in tags)
    for finding in review.findings:
        is_short = finding.until - finding.since <= _LONGEST_LISTED_RANGE
        places.update(range(finding.since, finding.until + 1) if is_short else (finding.since, finding.until))
    commits = {place: timeline.commits[place] for place in sorted(places) if place >= 0}
    subjects = repository.subject_lines(list(commits.values()))
    authors = repository.authors(list(commits.values()))
    return [
        [place, commit, timeline.dates[commit], subjects.get(commit, ""), authors.get(commit, ""), tags.get(commit, [])]
        for place, commit in commits.items()
    ]


def _other_commits(review: Review, listed: Sequence[int]) -> dict[str, int]:
    """Return the place of each later commit that is not listed, by the start of its hash. A visitor may type one."""
    commits = review.survey.timeline.commits
    others = sorted(set(range(min(listed, default=0), len(commits))) - set(listed))
    return {commits[place][:_DIGITS_OF_OTHER_HASHES]: place for place in others}
