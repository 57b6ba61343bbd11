"""Print the public names of the rlxbench that this interpreter imports, as JSON.

    python scripts/public_surface.py PROJECT BENCHMARKS

PROJECT is a clone of the project in tests/data/release with its results, which get replaced. BENCHMARKS is our
own asv suite. Each section is a sorted list of short facts. A later version is compatible if its lists hold them all.
Only documented interfaces are used, so that the same script runs on every version.
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib
import inspect
import io
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rlxbench
import rlxbench.extend

# docs/own-model.md says that the other attributes of these two classes are internal.
PATTERN_MEMBERS = ["inputs", "version", "variants", "policies", "flops", "bytes_moved", "error_limit"]
DOCUMENTED_MEMBERS = {"Pattern": PATTERN_MEMBERS, "Model": [*PATTERN_MEMBERS, "build"]}
# Which keys these objects have depends on the machine's sensors.
SENSOR_READINGS = ("conditions.before", "conditions.after")


def python_names() -> Iterator[str]:
    for module in (rlxbench, rlxbench.extend):
        for name in module.__all__:
            value = getattr(module, name)
            path = f"{module.__name__}.{name}"
            yield path
            if inspect.isfunction(value):
                yield from parameters(path, value)
            elif inspect.isclass(value) and value.__module__.startswith("rlxbench"):
                yield from members(path, value)


def members(path: str, kind: Any) -> Iterator[str]:
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name}" for member in kind)
        yield from (f"{path}({member.value!r})" for member in kind if isinstance(member.value, str))
        return
    if kind.__name__ in DOCUMENTED_MEMBERS:
        names = [name for name in DOCUMENTED_MEMBERS[kind.__name__] if hasattr(kind, name)]
    elif dataclasses.is_dataclass(kind):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind))
        return
    elif issubclass(kind, Exception) or kind is rlxbench.PatternSuite:
        return
    else:
        names = [name for name in dir(kind) if not name.startswith("_")]
    for name in names:
        yield f"{path}.{name}"
        if inspect.isfunction(getattr(kind, name)):
            yield from parameters(f"{path}.{name}", getattr(kind, name))


def parameters(path: str, function: Any) -> Iterator[str]:
    """Yield each parameter with its position, and the list of those that a caller must give."""
    required = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{path}(*)"
        elif parameter.kind is parameter.VAR_KEYWORD:
            yield f"{path}(**)"
        else:
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
            yield f"{path}({place}: {parameter.name})"
            if parameter.default is parameter.empty:
                required.append(parameter.name)
    yield f"{path} requires ({', '.join(required)})"


def help_text(*command: str) -> str:
    """Return a command's help. It is made in this process, which saves a second per command."""
    os.environ["COLUMNS"] = "300"
    sys.argv = ["rlxbench", *command, "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        runpy.run_module("rlxbench", run_name="__main__")
    return re.sub(r"\x1b\[[\d;]*m", "", text.getvalue())


def flags(text: str) -> list[str]:
    """Return the flags that begin a row of the help, and none that a description mentions."""
    rows = re.findall(r"^[│|* ]+((?:--?[a-z][a-z-]* +)+)", text, re.MULTILINE)
    return " ".join(rows).split()


def commands_and_flags() -> Iterator[str]:
    overview = help_text()
    yield from flags(overview)
    for command in re.findall(r"^[│|] ([a-z]+)  ", overview, re.MULTILINE):
        yield command
        yield from (f"{command} {flag}" for flag in flags(help_text(command)))


def benchmark_names(suite: Path) -> Iterator[str]:
    """Yield what asv stores a series under. It starts a new history if any part changes."""
    sys.path.append(str(suite.parent))
    for file in suite.glob("[!_]*.py"):
        module = importlib.import_module(f"{suite.name}.{file.stem}")
        assert Path(module.__file__ or "").samefile(file)
        for name, kind in inspect.getmembers(module, inspect.isclass):
            for method in dir(kind):
                if method.startswith(("time_", "track_")):
                    axes = ", ".join(kind.param_names)  # type: ignore[attr-defined]
                    yield f"{file.stem}.{name}.{method}({axes}) in {getattr(kind, method).unit}"


def key_paths(data: Any, path: str = "") -> Iterator[str]:
    """Yield the path of every key, such as `cells[].verdict`."""
    if isinstance(data, list):
        for row in data:
            yield from key_paths(row, f"{path}[]")
    elif isinstance(data, dict) and path not in SENSOR_READINGS:
        for key, value in data.items():
            inner = f"{path}.{key}" if path else key
            yield inner
            yield from key_paths(value, inner)


def run(project: Path, *arguments: str, **variables: str) -> str:
    command = [sys.executable, "-P", "-m", "rlxbench", *arguments]
    done = subprocess.run(command, cwd=project, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode > 1 or "Traceback" in done.stderr:
        sys.exit(f"rlxbench {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def output_keys(project: Path) -> Iterator[str]:
    findings = json.loads(run(project, "regressions", "--json"))["regressions"]
    slowdown = max(findings, key=lambda row: row["change"])
    commands = [
        ["devices"],
        ["run"],
        ["conform", "numpy-cpu"],
        ["compare", *slowdown["range"]],
        ["gate", *slowdown["range"], "net", "--size=small", "--least=50"],
        ["regressions"],
        ["bisect", slowdown["group"]],
        ["doctor"],
    ]
    with tempfile.TemporaryDirectory() as stubs:
        for framework in ("torch", "jax", "mlx", "wgpu", "cupy"):  # Starting them would only take time.
            Path(stubs, f"{framework}.py").write_text("raise ImportError")
        path = os.pathsep.join(filter(None, [stubs, os.environ.get("PYTHONPATH")]))
        for command in commands:
            report = json.loads(run(project, *command, "--json", PYTHONPATH=path))
            yield from (f"{command[0]} --json: {key}" for key in key_paths(report))
    header = run(project, "run", "--csv").splitlines()[0]
    yield from (f"run --csv: {column}" for column in header.split(","))


def file_keys(project: Path) -> Iterator[str]:
    """Yield the keys and the page files that `track` writes into an empty results folder."""
    results = project / "results"
    results.rename(project / ".git" / "earlier-results")
    run(project, "track", "HEAD")
    for name, pattern in (("log", "*/log/*.jsonl"), ("ceilings", "*/ceilings.jsonl")):
        for path in results.glob(pattern):
            for line in path.read_text().splitlines():
                yield from (f"{name}: {key}" for key in key_paths(json.loads(line)) if key != "environment.blas")
    index = json.loads((results / "benchmarks.json").read_text())
    for name in index.keys() - {"version"}:
        yield f"benchmarks.json: {name}"
        yield from (f"benchmarks.json: {key}" for key in key_paths(index[name].get("rlxbench"), "rlxbench"))
    for page in (project / "html").rglob("*.html"):
        yield page.relative_to(project).as_posix()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("benchmarks", type=Path)
    args = parser.parse_args()
    sections = {
        "python": python_names(),
        "commands": commands_and_flags(),
        "benchmarks": benchmark_names(args.benchmarks.resolve()),
        "output": output_keys(args.project.resolve()),
        "files": file_keys(args.project.resolve()),
    }
    print(json.dumps({name: sorted(set(facts)) for name, facts in sections.items()}, indent=1))


if __name__ == "__main__":
    main()
