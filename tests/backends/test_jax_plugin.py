"""JAX with a plugin for a device that the rig lacks."""

import shutil

import pytest
from support import cell, hasty_runner, need

from rlxbench.core.cell import Cause


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this rig has a card")
def test_jax_cuda_without_a_card_does_not_fall_back_to_the_cpu(tmp_path, monkeypatch):
    plugin = tmp_path / "jax_plugins" / "xla_cuda12" / "__init__.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text("def initialize():\n    pass\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with hasty_runner() as runner:
        need(runner, "jax-cpu")
        outcome = runner.measure(cell("jax-cuda"))
    assert (outcome.cause, outcome.reason) == (Cause.UNUSABLE, "jax has a cuda plugin, but it found no device")


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this rig has a card")
def test_jax_on_an_accelerator_keeps_compiled_programs_in_the_users_cache(tmp_path, monkeypatch):
    plugin = tmp_path / "jax_plugins" / "xla_cuda12" / "__init__.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(
        "import jax, pathlib\ndef initialize():\n"
        "    pathlib.Path(__file__).with_name('seen').write_text(str(jax.config.jax_compilation_cache_dir))\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with hasty_runner() as runner:
        need(runner, "jax-cpu")
        runner.measure(cell("jax-cuda"))
    assert plugin.with_name("seen").read_text() == str(tmp_path / "cache/rlxbench/jax")
