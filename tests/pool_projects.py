"""Commits for a pool to measure, and readers of what it has stored."""

from sleeping import sleeping

ON_THIS_HOST = "{} * float(os.environ.get('SLOWDOWN', 1))"

# A commit waits, as it is imported, for as long as a file named barrier is in its host's home.
HELD = """
import pathlib, time
while (pathlib.Path.home() / "barrier").exists():
    (pathlib.Path.home() / "is waiting").touch()
    time.sleep(0.02)
"""


def on_pool(cluster, *arguments):
    return ("track", *arguments, "--scheduler", cluster.address, "--machine", "rig", "--no-publish")


def commits_taking(project, units):
    """Return new commits whose calls take those units of time, times their host's SLOWDOWN."""
    commits = []
    for each in units:
        project.write("mypkg.py", sleeping(ON_THIS_HOST.format(each)))
        commits.append(project.commit())
    return commits


def logged(project):
    return {path.stem for path in project.results.glob("rig/log/*.jsonl")}


def hosts_of(project, commit):
    return {record["host"].rpartition("/")[2] for record in project.log(commit)}


def hold(project, cluster, host, code=""):
    """Return a commit that waits on that host, the file that holds it, and one that appears once it is waiting."""
    project.write("mypkg.py", HELD + code + sleeping(1))
    home = cluster.folder / host
    (home / "barrier").touch()
    return project.commit(), home / "barrier", home / "is waiting"
