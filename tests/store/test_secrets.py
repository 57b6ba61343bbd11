"""No secret reaches a text that is stored, published or posted."""

import pytest
from support import files_in

from rlxbench.core.output import last_words
from rlxbench.core.secrets import without_secrets
from rlxbench.report.comment import joined_comments

TOKEN = "not-a-real/token-12345"
LEAKING_MODEL = """
import os

def f(x):
    raise OSError(f"401 for https://bot:pw@example.invalid with {os.environ['API_TOKEN']}, in {os.environ['HOME']}/a")
"""
LEAKING_COMMAND = """
import rlxbench

class Program(rlxbench.Command):
    run = "python -c 'import mypkg; mypkg.f(1)'"
    output = "nvbench"
"""


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    monkeypatch.setenv("SIGNING_KEY", "first line of a key\nsecond line of a key")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "disabled")
    monkeypatch.setenv("HOME", "/home/ada")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"sent {TOKEN}.", "sent ***."),
        ("sent not-a-real%2Ftoken-12345", "sent ***"),
        ("bad second line of a key", "bad ***"),
        ("at https://bot:p@ss@example.invalid/a@b", "at https://***@example.invalid/a@b"),
        ("GET /a?x=1&X-Amz-Signature=abc123&y=2", "GET /a?x=1&X-Amz-Signature=***&y=2"),
        ("Authorization: Bearer abc.def.ghi was refused", "Authorization: Bearer *** was refused"),
        (f"with hf_{'a1' * 17}", "with ***"),
        ("in /home/ada/data, not /home/adam", "in ~/data, not /home/adam"),
        ("tokenizers are disabled in hf_hub_download", "tokenizers are disabled in hf_hub_download"),
    ],
)
def test_what_is_removed(environment, text, expected):
    assert without_secrets(text) == expected


def test_a_secret_is_removed_before_a_long_line_is_cut(environment):
    assert "not-a" not in last_words("x" * 290 + TOKEN)


def test_a_comment_has_no_secret_of_the_job_that_posts_it(environment):
    assert "not-a-real" not in joined_comments({"box": f"### rlxbench: Worse.\n\n> {TOKEN}\n\n```sh\na {TOKEN}\n```"})


def test_an_error_leaves_no_secret_in_the_results_the_site_or_the_comment(users_project):
    project = users_project
    project.env["API_TOKEN"] = TOKEN
    project.write("benchmarks/programs.py", LEAKING_COMMAND)
    project.write("benchmarks/plain.py", "import mypkg\ndef time_f(): mypkg.f(1)")
    project.write("mypkg.py", LEAKING_MODEL)
    head = project.commit()
    project.rlxbench("track", "HEAD", "--no-publish", status=1)
    assert ["401 for" in record["reason"] for record in project.log(head)] == [True] * 3
    stored = b"".join(files_in(project.results).values()).decode()

    # Release 0.2.0 stored such a line as it was.
    log = project.results / "rig" / "log" / f"{head}.jsonl"
    log.write_text(log.read_text().replace("with ***", f"with {TOKEN}"))
    project.rlxbench("publish")
    published = b"".join(files_in(project.path / "html").values()).decode(errors="replace")
    posted = project.rlxbench("gate", "HEAD~1", "--markdown", status=1).partition("### ")[2]
    for text in (stored, published, posted):
        assert "401 for" in text
        assert not [secret for secret in (TOKEN, "bot:pw", str(project.home)) if secret in text]
