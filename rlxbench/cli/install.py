"""`rlxbench install`."""

from rlxbench.workflows.install import install_project


def install() -> None:
    """Install the project into this Python, with its build tools and the extras that its benchmarks import."""
    install_project()
