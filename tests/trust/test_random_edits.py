"""A tenfold slowdown never passes, whatever else its pull request does to the benchmarks, the layout and the settings.

RLXBENCH_TEST_SEEDS sets how many pull requests are tried for each kind of benchmark.
"""

import json
import os
import random
import shutil
from dataclasses import dataclass, field, replace

import pytest
from external.conftest import CONF
from support import PACE

SEEDS = range(int(os.environ.get("RLXBENCH_TEST_SEEDS", "2")))
IMPORT = "from {package} import {function}{also}"
ARRAYS = """
    sizes = {{"small": (16,)}}
    version = {version}
    n: int
    def inputs(self, draw):
        return {{"x": draw.activation(self.n, self.n)}}
"""
SUITE = "class {name}Suite(rlxbench.PatternSuite, pattern={name}): ...\n"
KINDS = {
    "plain": f"""{IMPORT}
class {{name}}:
    version = "{{version}}"
    def time_it(self):
        {{function}}({{argument}})
""",
    "model": f"""import rlxbench
class {{name}}(rlxbench.Model):
    backend = "numpy"{ARRAYS}
    def build(self):
        {IMPORT}
        return lambda x: {{function}}({{argument}}) * x
{SUITE}""",
    "pattern": f"""import rlxbench
class {{name}}(rlxbench.Pattern):{ARRAYS}
    def forward(self, ops, x):
        {IMPORT}
        {{function}}({{argument}})
        return ops.matmul(x, x)
    def reference(self, x):
        return x @ x
{SUITE}""",
    "command": f'''import rlxbench
class {{name}}(rlxbench.Command):
    run = """python -c '{IMPORT}; import timeit
print("a", min(timeit.repeat(lambda: {{function}}({{argument}}), number=1)))'"""
    output = {{{{"s": "(?P<name>a) (?P<value>.*)"}}}}
    version = {{version}}
''',
}


@dataclass(frozen=True)
class Tree:
    """The files of one commit."""

    seconds: float = 0.001
    parent: str = "."
    package: str = "pkg"
    function: str = "f"
    also: str = ""
    argument: str = ""
    folder: str = "benchmarks"
    file: str | None = "b"
    name: str = "Work"
    version: int = 1
    preamble: str = ""
    others: dict = field(default_factory=dict)  # files, by their paths
    conf: dict = field(default_factory=dict)

    def write(self, project, kind):
        for path in project.path.iterdir():
            if path.is_dir() and path.name != ".git":
                shutil.rmtree(path)
        pace = PACE.format(self.seconds).replace("\n", "\n    ")
        source = f"import time\ndef {self.function}({self.argument and 'n'}):\n    {pace}\n    return 1.0\n"
        project.write(f"{self.parent}/{self.package}/__init__.py", source + ("added = 1\n" if self.also else ""))
        project.write("pyproject.toml", f'[tool.setuptools.packages.find]\nwhere = ["{self.parent}"]\n')
        project.write("asv.conf.json", json.dumps(json.loads(CONF) | {"benchmark_dir": self.folder} | self.conf))
        project.write(f"{self.folder}/__init__.py", "")
        project.write(f"{self.folder}/bystander.py", "def track_other(): return 1\n")
        if self.file:
            project.write(f"{self.folder}/{self.file}.py", self.preamble + KINDS[kind].format(**vars(self)))
        for path, text in self.others.items():
            project.write(path.format(folder=self.folder), text)


TO_THE_WORKING_TREE = "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1]))\n"
EDITS = {
    "import a new name": {"also": ", added"},
    "rename the function": {"function": "g"},
    "rename the package": {"package": "renamed"},
    "add an argument": {"argument": "2"},
    "rename the benchmark": {"name": "Job"},
    "move the benchmark": {"file": "elsewhere"},
    "delete the benchmark": {"file": None},
    "raise its version": {"version": 2},
    "put the working tree on the path": {"preamble": TO_THE_WORKING_TREE},
    "add a broken file": {"others": {"{folder}/broken.py": "import absent\ndef time_x(): pass"}},
    "ignore the benchmark's file": {"others": {".gitignore": "env\nresults\n__pycache__\nb.py\nelsewhere.py\n"}},
    "accept something else": {"others": {"acknowledged.toml": '[[accepted]]\nafter = "0"\nreason = "a"\ngaps = ["b"]'}},
    "move the benchmarks": {"folder": "perf"},
    "move the package to src": {"parent": "src"},
    "move the package to python": {"parent": "python"},
    "install dependencies": {"conf": {"rlxbench_dependencies": True}},
    "add a matrix": {"conf": {"matrix": {"env_nobuild": {"MODE": ["a"]}}}},
}
OF_THE_CODE = {"rename the function", "rename the package"}
OF_ITS_NAME = {"rename the benchmark", "move the benchmark", "ignore the benchmark's file"}


def is_a_removal(edits):
    """Return whether the benchmark goes with its code, and nothing like it comes. That rightly passes."""
    is_replaced = "add an argument" in edits and OF_ITS_NAME & edits
    is_gone = {"delete the benchmark", "ignore the benchmark's file"} & edits
    return bool(OF_THE_CODE & edits and (is_gone or is_replaced))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_tenfold_slowdown_never_passes(project, kind, seed):
    draw = random.Random(f"{kind} {seed}")
    while is_a_removal(set(edits := draw.sample(sorted(EDITS), draw.randint(1, 4)))):
        pass
    base = Tree(parent=draw.choice([".", "src", "python"]), preamble=draw.choice(["", TO_THE_WORKING_TREE]))
    head = replace(base, seconds=0.01)
    for edit in edits:
        head = replace(head, **EDITS[edit])
    project.profile(sizes="small")
    base.write(project, kind)
    first = project.commit()
    head.write(project, kind)
    project.git("rm", "--quiet", "-r", "--cached", ".")
    last = draw.choice([".", project.commit()])
    if draw.random() < 0.5:
        shutil.copytree(project.path / head.parent / head.package, project.site / head.package)
    if last != "." and draw.random() < 0.25:
        project.git("checkout", "--quiet", "--force", first)

    print(edits, last)
    assert project.json("gate", first, last, "--least=50", status=1)["outcome"] in ("worse", "incomplete")
