"""What is shown of a build that fails."""

import json
import shutil

import pytest
from support import require

from rlxbench.core.output import why_build_failed

FOOTER = "".join(f"note: line {number} of the build tool's own advice\n" for number in range(30))


@pytest.mark.parametrize(
    "error",
    [
        "src/a.c:3:9: error: expected ';'",
        "src/a.h:1: fatal error: b.h: No such file or directory",
        'kernel.cu(12): error: identifier "x" is undefined',
        "error[E0425]: cannot find value `x` in this scope",
        "error: expected one of `!` or `::`\n --> src/lib.rs:2:1",
        "a.c:(.text+0x5): undefined reference to `f'",
    ],
)
def test_a_compilers_first_error_is_shown_however_much_follows(error):
    assert (
        why_build_failed(f"cc -Werror=format a.c\n{error}\n{FOOTER}").splitlines()[0].strip() == error.splitlines()[0]
    )


def test_any_other_failure_shows_the_end():
    assert why_build_failed(f"{FOOTER}SystemExit: not today\n\n").endswith("    SystemExit: not today")


def test_track_shows_the_error_of_a_real_compiler(users_project):
    require(shutil.which("gcc"), "GCC")
    conf = json.loads((users_project.path / "asv.conf.json").read_text())
    del conf["build_command"]
    users_project.write("asv.conf.json", json.dumps(conf))
    users_project.write("fast.c", "int f(void) { return missing_name; }\n")
    users_project.write(
        "setup.py", "from setuptools import *\nsetup(name='m', py_modules=[], ext_modules=[Extension('f', ['fast.c'])])"
    )
    output = users_project.rlxbench("track", users_project.commit(), "--no-publish", status=1)
    assert "fast.c:1:22: error:" in output and "return missing_name;" in output
    assert "There is no figure for 1 commit" in output
