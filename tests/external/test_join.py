"""`rlxbench init --join` in a project that stock asv has been measuring."""

import codecs
import json
import sys

import json5
import pytest

from rlxbench.project.build.matrix import unmet_pins
from rlxbench.project.settings.conf_text import with_item, with_text

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
THEIRS = """\
// Our settings. Not "environment_type": "conda", any more.
{
  "version": 1,
  "project": "mypkg", "repo": ".", "branches": ["main"], "build_command": [],
  "exclude": [{"environment_type": "conda"}],
  "environment_type": "virtualenv", /* the quickest */
  "matrix": {"numpy": [""], "no-such-package": [""]},
}
"""


def test_joining_keeps_the_comments_and_the_history_goes_on_in_the_same_graph(project):
    project.write(
        "benchmarks/plain.py", "import mypkg\ndef track_size():\n    return mypkg.SIZE\ntrack_size.version = 1"
    )
    project.write("src/mypkg.py", "SIZE = 10")
    conf = project.path / "asv.conf.json"
    conf.write_bytes(codecs.BOM_UTF8 + THEIRS.replace("\n", "\r\n").encode())
    old = project.commit()
    # This is what stock asv stores. Running it would need a package index.
    requirements = {"numpy": "", "no-such-package": ""}
    name = f"virtualenv-py{PYTHON}-no-such-package-numpy"
    stored = {
        "version": 2,
        "commit_hash": old,
        "env_name": name,
        "date": 1_700_000_000_000,
        "params": {"machine": "rig", "python": PYTHON, **requirements},
        "python": PYTHON,
        "requirements": requirements,
        "env_vars": {},
        "result_columns": ["result", "params", "version"],
        "results": {"plain.track_size": [[10], [], "1"]},
    }
    project.write(f"results/rig/{old[:8]}-{name}.json", json.dumps(stored))
    project.write("results/rig/machine.json", '{"machine": "rig", "version": 1}')

    output = project.rlxbench("init", "--join")
    assert f"The stored history of {name} goes on." in output and "you need: no-such-package." in output
    assert not (project.path / "benchmarks/models.py").exists()
    joined = conf.read_bytes()
    assert joined.startswith(codecs.BOM_UTF8 + THEIRS.encode().partition(b"\n")[0] + b"\r\n")
    assert b'"environment_type": "rlxbench", /* the quickest */\r\n' in joined
    assert joined.count(b"\n") == joined.count(b"\r\n")
    assert "edited" not in project.rlxbench("init", "--join") and conf.read_bytes() == joined

    project.write("src/mypkg.py", "SIZE = 40")
    new = project.commit()
    project.asv("run")
    project.asv("publish")
    (graph,) = (project.path / "html/graphs").glob("branch-*/**/plain.track_size.json")
    assert [value for _, value in json.loads(graph.read_text())] == [10, 40]
    # The packages are no longer those that asv had installed, so the commit is blamed only once both have the rig's.
    assert "the environment changed too" in project.json("compare", old, new)["cells"][0]["reason"]
    project.asv("run", f"{old}^!")
    assert project.json("compare", old, new, status=1)["cells"][0]["verdict"] == "worse"


@pytest.mark.parametrize(
    ("conf", "plugins"),
    [
        ('{"version": 1}', ["p"]),
        ('{"version": 1, plugins: [ /* none */ ]}', ["p"]),
        ("""{'version': 1, 'plugins': ["a"], "type": null, "x": {"plugins": [], "type": "\\"}"}}""", ["p", "a"]),
    ],
)
def test_only_the_top_level_key_is_edited(conf, plugins):
    edited = with_text(with_item(conf, "plugins", "p"), "type", "t")
    assert json5.loads(edited) == json5.loads(conf) | {"plugins": plugins, "type": "t"}


def test_a_pin_in_the_matrix_must_be_the_rigs_version():
    major, minor, *_ = pytest.__version__.split(".")
    assert not unmet_pins({"pip+pytest": f"{major}.{minor}", "pytest": pytest.__version__, "absent": ""})
    assert not unmet_pins({"pip+PyTest[dev]": f"{major}.*", "pytest": f"{major}.0{minor}"})
    assert unmet_pins({"pytest": "newest"}) == [f"pytest newest, and the rig has {pytest.__version__}"]
    assert unmet_pins({"pytest": f"{major}.{minor}9", "absent": "1"}) == [
        f"pytest {major}.{minor}9, and the rig has {pytest.__version__}",
        "absent 1, and the rig has none",
    ]
