"""The project in which these tests make pull requests."""

import pytest
from external.conftest import ExistingProject

BENCHMARK = "from pkg import f\ndef track_f():\n    return f()\n"
COMMAND = """
import rlxbench

class Program(rlxbench.Command):
    run = {run!r}
    output = {output!r}
"""
IN_MS = {"ms": r"^(?P<name>\w+) (?P<value>\S+) ms"}


class Proposal(ExistingProject):
    """Its benchmarks report what the package says a call costs, so that no verdict depends on the machine."""

    def package(self, folder="pkg", **costs):
        self.write(
            f"{folder}/__init__.py", "".join(f"def {name}():\n    return {cost}\n" for name, cost in costs.items())
        )

    def command(self, run="cat out.txt", output=IN_MS, *lines):
        self.write(
            "benchmarks/c.py", COMMAND.format(run=run, output=output) + "".join(f"    {each}\n" for each in lines)
        )

    def setting(self, text):
        self.replace("asv.conf.json", '"version": 1,', f'"version": 1, {text},')

    def delete(self, file):
        (self.path / file).unlink()

    def judged(self, command, *options, status, **variables):
        """Commit the working tree, and return the report on that commit."""
        self.commit()
        if command == "compare":
            self.rlxbench("track", "HEAD", "--no-publish", status={0, 1}, **variables)
        return Report(self.json(command, "HEAD~1", "HEAD", *options, status=status, **variables))

    def gate(self, *options, status, **variables):
        return self.judged("gate", *options, status=status, **variables)


class Report(dict):
    """What `--json` prints of a comparison."""

    @property
    def rows(self):
        """The rows, by the last part of each benchmark's name, followed by any parameters."""
        return {" ".join([row["benchmark"].rpartition(".")[2], *row["params"].values()]): row for row in self["cells"]}

    @property
    def verdicts(self):
        return {name: row["verdict"] for name, row in self.rows.items()}

    @property
    def text(self):
        return " ".join([*self["notes"], *(str(row["reason"]) for row in self["cells"])])


@pytest.fixture
def project(tmp_path):
    return Proposal(tmp_path)
