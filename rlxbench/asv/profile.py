"""`asv profile`: where a cell's time goes. asv's own cProfile would see only a request to the runner."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asv.commands.asv_profiling import Profile as ProfileCommand

from rlxbench.asv.grid import cells_of
from rlxbench.asv.patch import Stock, by_name, wrap
from rlxbench.core.catalog import Catalog
from rlxbench.core.cell import Cell
from rlxbench.core.errors import UsageError, describe_os_error
from rlxbench.core.files import WORKING_TREE
from rlxbench.core.series import TIME
from rlxbench.core.terminal import to_stderr
from rlxbench.measure.runner import Runner
from rlxbench.project.build.builds import Builds
from rlxbench.project.project import Project
from rlxbench.project.settings.machine import rig_name
from rlxbench.project.settings.precedence import settings_for
from rlxbench.report.breakdown import show_breakdown
from rlxbench.report.perfetto import traces_folder, write_trace
from rlxbench.report.sheets import notes
from rlxbench.report.terminal import TextConsole, show
from rlxbench.store.asv_files.index import Index
from rlxbench.workflows.explain.breakdown import profile_measured


def install() -> None:
    wrap(ProfileCommand, "run", _run)


def _run(stock: Stock, *args: Any, **kwargs: Any) -> Any:
    arguments = by_name(stock, args, kwargs)
    project = Project.of(arguments["conf"])
    name = arguments["benchmark"]
    named = list(dict.fromkeys(_cells_named(name, project.catalog))) if name else []
    if any(f"{name}.".startswith(f"{command}.") for command in project.catalog.commands):
        raise UsageError(f"{name} is measured by a program of its own, which cProfile cannot see into.")
    if not named:
        return stock(*args, **kwargs)
    if arguments.get("gui"):
        raise UsageError("--gui shows cProfile's data, which a cell does not have. --output writes a Perfetto trace.")

    rig, profile = settings_for(rig_name(None), project.folder, project.catalog)
    cells = named if len(named) == 1 else [cell for cell in profile.cells() if cell in named]
    if not cells:
        raise UsageError(f"The {profile.name} profile has no cell of {name}. RLXBENCH_PROFILE chooses another.")
    output = Path(arguments["output"]) if arguments.get("output") else None
    is_one_file = output is not None and len(cells) == 1 and not output.is_dir()
    try:
        folder = traces_folder(output.parent if output and is_one_file else output)
    except OSError as error:
        raise UsageError(describe_os_error(error)) from None
    code = WORKING_TREE
    variables = {}
    label = "working tree"
    if not _uses_existing_python(arguments.get("env_spec")):
        builds = Builds(project)
        commit = project.git.resolve(arguments.get("revision") or project.branch)
        label = commit[:8]
        code = builds.code_of(commit, label)
        variables = builds.variables
    elif arguments.get("revision"):
        raise UsageError("An existing environment has the working tree, so it cannot profile a revision.")

    with Runner.for_profile(rig, profile, named=profile.choice.devices, notify=to_stderr) as runner:
        runner.use(code, variables)
        outcomes = [runner.measure(cell, [TIME]) for cell in cells]
    breakdowns = profile_measured(rig, profile, outcomes, to_stderr, code, variables)
    console = TextConsole()
    show(console, (), notes(outcomes))
    for breakdown in breakdowns:
        show_breakdown(console, breakdown)
        path = write_trace(folder, breakdown.outcome.cell, label, breakdown.trace)
        if output and is_one_file:
            path = path.replace(output)
        console.print(f"The trace, for ui.perfetto.dev, is {path}\n", soft_wrap=True)
    return 1 if not breakdowns or any(outcome.status.is_finding for outcome in outcomes) else 0


def _cells_named(name: str, catalog: Catalog) -> Iterator[Cell]:
    """Yield our cells that the name stands for. It is a benchmark's name, with or without parameters, or a regex."""
    patterns = [re.compile(re.escape(name))]
    with contextlib.suppress(re.error):
        patterns.append(re.compile(name))
    for benchmark_name, benchmark in Index().with_suites_of(catalog).benchmarks.items():
        for cell in cells_of(benchmark):
            spellings = (benchmark_name, f"{benchmark_name}({', '.join(cell.stored_params)})")
            if any(pattern.fullmatch(spelling) for pattern in patterns for spelling in spellings):
                yield cell


def _uses_existing_python(env_spec: list[str] | None) -> bool:
    return any(spec.startswith("existing") or spec.endswith(":same") for spec in env_spec or ())
