"""Whatever a command is run in, it works, or gives one message and exits with 2. Outside text stays text."""

import csv
import io
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text
from support import USERS_MODEL, cell

from rlxbench.cli import app
from rlxbench.core.cell import Outcome, Status
from rlxbench.core.terminal import printable
from rlxbench.report.rows import as_csv
from rlxbench.report.terminal import TextConsole, plain_table

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J\r\u202e"  # They set the title, clear the screen and turn the line round.


def has_escapes(text):
    return any(character in text for character in "\x1b\x07\x9b\r\u202e")


@given(st.text())
def test_printable_text_has_no_control_character_but_tabs_and_line_feeds(text):
    assert all(
        character in "\t\n" or not (character < " " or "\x7f" <= character <= "\x9f") for character in printable(text)
    )


def test_printable_text_keeps_every_script_and_drops_colour_codes_whole():
    assert printable("\x1b[1;31mµs × 漢字 שלום\x1b[0m\n\t[red]") == "µs × 漢字 שלום\n\t[red]"


def test_a_terminal_gets_our_styles_and_none_of_the_texts_own_escapes():
    screen = io.StringIO()
    console = TextConsole(file=screen, force_terminal=True, color_system="standard")
    console.print(Text(f"a{ESCAPES}b", "bold"))
    plain_table(console, [ESCAPES], [[Text(ESCAPES)]])
    assert screen.getvalue().startswith("\x1b[1ma")
    assert not has_escapes(screen.getvalue().replace("\x1b[1m", "").replace("\x1b[0m", ""))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1+1", "\r=1+1"])
def test_no_field_of_a_csv_file_is_a_formula(text):
    outcome = Outcome(cell(pattern=text, variant=text, size=text), Status.FAILED, reason=text, error=-1.5)
    (row,) = csv.DictReader(io.StringIO(as_csv([outcome])))
    assert {row[key] for key in ("pattern", "variant", "size", "reason")} == {"'" + text.replace("\r", "")}
    assert row["error"] == "-1.5"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (PermissionError(13, "Permission denied", "/a/file"), "rlxbench: Cannot use /a/file: Permission denied.\n"),
        (ZeroDivisionError("unforeseen"), "rlxbench: This is a fault in rlxbench itself."),
    ],
)
def test_no_failure_exits_with_the_status_of_a_finding(monkeypatch, capsys, error, message):
    def fail():
        raise error

    monkeypatch.setattr(app, "_run_command", fail)
    with pytest.raises(SystemExit) as ending:
        app.main()
    assert ending.value.code == 2
    assert capsys.readouterr().err.startswith(message)


@pytest.mark.slow
def test_track_ends_well_with_a_closed_pipe_a_read_only_home_a_long_tmpdir_and_no_timeout(users_project, tmp_path):
    project = users_project
    project.write("benchmarks/plain.py", "def track_one():\n    return 1\n")  # It needs asv's fork server.
    project.profile("timeout = 1e30\nlock_wait = 1e30")
    temporary = project.temp / ("long" * 20)
    temporary.mkdir()
    (tmp_path / "a file").touch()  # Not even root can write beneath a file.
    reader, writer = os.pipe()
    os.close(reader)
    env = project.environment(TMPDIR=str(temporary), XDG_CACHE_HOME=str(tmp_path / "a file"))
    command = [sys.executable, "-m", "rlxbench", "track"]
    done = subprocess.run(command, cwd=project.path, env=env, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr
    assert project.stored(project.first) > 0
    assert "plain.track_one" in (project.path / "html/index.json").read_text()

    project.rlxbench("track", "--no-publish", "--machine=new", HOME=str(tmp_path / "a file"))
    assert (project.results / "new/machine.json").exists()


@pytest.mark.slow
def test_output_that_can_only_be_ascii_is_written_with_escapes(users_project):
    users_project.write("benchmarks/models.py", USERS_MODEL.replace("import mypkg", "raise ValueError('naïve')"))
    process = users_project.start("rlxbench", "run", "--csv", PYTHONIOENCODING="ascii")
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 1 and "na\\xefve" in output and "Traceback" not in output


@pytest.mark.slow
def test_escapes_in_a_subject_or_an_error_reach_no_terminal(users_project):
    project = users_project
    project.write("mypkg.py", f"def f(x):\n    raise ValueError({ESCAPES + 'the error'!r})\n")
    project.write("benchmarks/plain.py", "def track_one():\n    import mypkg\n    mypkg.f(1)\n")
    project.commit(f"{ESCAPES}the subject")
    for output in (
        project.asv("run", "HEAD^!", "--show-stderr", "--bench=plain", status=2),
        project.rlxbench("track", "HEAD", "--no-publish", status=1),
    ):
        assert not has_escapes(output) and "the error" in output
    assert "the subject" in output
    assert not has_escapes(project.rlxbench("run", f"{ESCAPES}.py", status=2))


@pytest.mark.slow
def test_a_syntax_error_in_a_plain_benchmark_is_one_line(users_project):
    users_project.write("benchmarks/plain.py", "\ndef time_it(:\n")
    (line,) = users_project.rlxbench("track", status=2).splitlines()
    assert "plain.py: SyntaxError" in line and "line 2" in line
