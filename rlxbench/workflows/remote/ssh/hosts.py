"""Running one command on several rigs at once."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rlxbench.core.errors import UsageError
from rlxbench.project.project import this_project
from rlxbench.workflows.remote.parcel import Parcel, packed
from rlxbench.workflows.remote.ssh.connection import SshHost
from rlxbench.workflows.remote.ssh.requirements import requirements_for


def run_on_hosts(
    hosts: Sequence[str],
    command: Sequence[str],
    show: Callable[[str, str, bool], None],
    *,
    folder: str | None,
    pythons: Mapping[str, str],
    extras: Sequence[str],
    config: Path | None,
) -> int:
    """Run the command in this project on each host, and return the highest exit status.

    `show` is called from one thread per host, with the host, a line of its output, and whether that is a line of
    standard error. A host that fails has status 2, and stops no other. `pythons` has the interpreter of each host
    for which the user named one. `config` replaces ssh's own config file.
    """
    if command[0] not in ("asv", "rlxbench"):
        command = ["rlxbench", *command]
    project = this_project()
    requirements = requirements_for(project.users_git.at_top().folder / project.conf.repo_subdir, extras)

    def run_on(parcel: Parcel, host: str) -> int:
        # The default has the host's name in it, because rigs may share a home folder.
        own_folder = folder or f"~/rlxbench-rigs/{host}/{project.folder.name}"
        rig = SshHost(host, own_folder, pythons.get(host), config, partial(show, host))
        try:
            return rig.run(command, parcel, requirements, project.results)
        except (UsageError, OSError) as error:
            show(host, str(error), True)
            return 2

    with packed(project, project.users_git, with_branches=True) as parcel, ThreadPoolExecutor(len(hosts)) as threads:
        return max(threads.map(partial(run_on, parcel), hosts))
