"""`rlxbench remote` against an sshd of the test's own, on loopback.

The rig's login script prints, both ends have awkward git settings, and the repository uses SHA-256.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import UsersProject, press_ctrl_c, require, wait_for

from rlxbench.workflows.remote.ssh import on_host

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    sshd = shutil.which("sshd", path="/usr/sbin")
    require(sshd and sys.platform == "linux", "OpenSSH's server, on Linux")
    folder, port = tmp_path_factory.mktemp("ssh"), free_port()
    project = UsersProject(folder, object_format="sha256")
    project.use_awkward_git_settings()
    (folder / "login").write_text('printf "Welcome\\n0000 no end of line"\nexec sh -c "$SSH_ORIGINAL_COMMAND"\n')
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    env = (
        project.env
        | {name: os.environ[name] for name in ("RLXBENCH_LOCK_DIR", "XDG_CACHE_HOME")}
        | {"PIP_NO_INDEX": "1"}
    )
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        f"ForceCommand sh {folder}/login\n"
        f"StrictModes no\nUsePAM no\nPasswordAuthentication no\nSetEnv {' '.join(f'{k}={v}' for k, v in env.items())}\n"
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and never listening.
        (folder / "ssh").write_text(
            f"Host box twin\nPort {port}\nHost down\nPort {closed.getsockname()[1]}\nHost *\nHostName 127.0.0.1\n"
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\n"
        )
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        server = subprocess.Popen([sshd, "-D", "-e", "-f", folder / "sshd"], stderr=subprocess.DEVNULL)
        wait_for(lambda: psutil.Process(server.pid).net_connections())
        project.there = folder / """it's a "rig" $(touch x)"""
        project.options = [f"--ssh-config={folder}/ssh", f"--folder={project.there}", f"--python={sys.executable}"]
        yield project
        server.kill()
        server.wait()


def test_it_sets_the_rig_up_tracks_and_one_rig_down_stops_no_other(rig):
    output = rig.rlxbench("remote", "down", "box", *rig.options, "--", "track", "--no-publish", status=2)
    assert "[down] ssh: connect" in output and "[box] " in output and "Setting up" in output
    assert rig.stored(rig.first) > 0 and rig.log(rig.first)
    assert (rig.there / "asv.conf.json").exists()


def test_the_uncommitted_tree_goes_along_and_one_rigs_json_stays_json(rig):
    (rig.there / "benchmarks/stray.py").write_text("raise RuntimeError('An earlier command left this.')")
    rig.write("results/elsewhere/machine.json", '{"version": 1, "machine": "elsewhere"}')
    rig.git("add", "--force", "results/elsewhere")
    (rig.there / "html/ignored").touch()
    rig.write("mypkg.py", "def f(x):\n    return x @ x * x.itemsize\n")  # Its float64 result is another.
    output = rig.rlxbench("remote", "box", *rig.options, "--", "run", "--json", status=1)
    rig.git("rm", "--quiet", "-r", "--force", "results/elsewhere")
    rig.undo()
    assert (
        json.loads("".join(line for line in output.splitlines() if not line.startswith("[box]")))[0]["status"]
        == "wrong"
    )
    assert "Setting up" not in output
    assert not (rig.there / "benchmarks/stray.py").exists()
    assert (rig.there / "results/elsewhere/machine.json").exists()  # Results go along only if git has them.
    assert (rig.there / "html/ignored").exists() and (rig.there / "results/benchmarks.json").exists()


def test_a_dropped_connection_loses_no_finished_commit(rig, tmp_path):
    rig.write("mypkg.py", f"import time\ndef f(x):\n    open({str(tmp_path / 'stuck')!r}, 'w')\n    time.sleep(600)\n")
    rig.commit()
    rig.undo()
    finished = rig.commit()
    run = rig.start("rlxbench", "remote", "box", *rig.options, "--", "track", "HEAD~2..HEAD")
    wait_for((tmp_path / "stuck").exists)
    for child in psutil.Process(run.pid).children():
        child.kill()
    assert "The connection closed early" in run.communicate(timeout=60)[0]
    assert rig.stored(finished) > 0
    wait_for(lambda: not rig.processes(), 30)


def test_ctrl_c_stops_the_rig_too_and_prints_no_traceback(rig, tmp_path):
    rig.write("mypkg.py", f"import time\ndef f(x):\n    open({str(tmp_path / 'stuck')!r}, 'w')\n    time.sleep(600)\n")
    run = rig.start("rlxbench", "remote", "box", *rig.options, "--", "run")
    wait_for((tmp_path / "stuck").exists)
    rig.undo()
    output = press_ctrl_c(run)
    assert run.returncode == 130, output
    assert output.endswith("rlxbench: Interrupted.\n") and "Traceback" not in output
    wait_for(lambda: not rig.processes(), 30)


def test_rigs_that_share_a_home_get_a_folder_and_a_python_each(rig):
    options = [option for option in rig.options if not option.startswith("--folder")]
    options += ["--python=/no/such/python", f"--python=box={sys.executable}", f"--python=twin={sys.executable}"]
    assert rig.rlxbench("remote", "box", "twin", *options, "--", "--version").count("] rlxbench ") == 2
    assert sorted(path.name for path in (rig.home / "rlxbench-rigs").iterdir()) == ["box", "twin"]


def test_a_folder_in_use_is_left_alone(rig):
    output = rig.rlxbench("remote", "box", *rig.options, f"--folder={rig.path}", "--", "devices", status=2)
    assert "is not empty" in output


def test_a_python_for_a_host_that_was_not_named_is_refused(rig):
    output = rig.rlxbench("remote", "box", *rig.options, "--python=bax=python3", "--", "devices", status=2)
    assert "Unknown host in --python 'bax'. Did you mean 'box'?" in output


def test_a_rig_whose_own_python_is_too_old_finds_homebrews(monkeypatch):
    homebrews = Path("/opt/homebrew/bin/python3.13")

    def which_on_a_mac(name, path):
        return next((str(homebrews) for folder in path.split(":") if Path(folder, name) == homebrews), None)

    monkeypatch.setenv("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")  # what a Mac's sshd gives a command
    monkeypatch.setattr(on_host, "_OLDEST_PYTHON", (99, 0))
    monkeypatch.setattr(shutil, "which", which_on_a_mac)
    assert on_host._suitable_python() == str(homebrews)
