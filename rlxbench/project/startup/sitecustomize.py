"""Python imports this as it starts. It installs the import guard, and then runs the `sitecustomize` that it hides."""

import os
import sys
from importlib.machinery import PathFinder


def _start() -> None:
    __import__("rlxbench_guard").install()
    own_folder = os.path.dirname(__file__)
    hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != own_folder])
    if hidden and hidden.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
