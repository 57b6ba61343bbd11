"""Ctrl-C ends a command with one line and status 130, wherever it finds it."""

import pytest
from support import press_ctrl_c, wait_for

LINE = "rlxbench: Interrupted."


@pytest.mark.parametrize("command", [["run"], ["gate", "HEAD", "HEAD"], ["track", "HEAD"]], ids=lambda words: words[0])
def test_while_a_worker_measures(project, tmp_path, command):
    marker = tmp_path / "measuring"
    project.plant(f"open({str(marker)!r}, 'w').close(); time.sleep(600)")
    project.commit()
    process = project.start("rlxbench", *command)
    wait_for(marker.exists)
    output = press_ctrl_c(process)
    assert process.returncode == 130, output
    assert output.splitlines()[-1] == LINE
    assert output.count(LINE) == 1 and "Traceback" not in output
    wait_for(lambda: not project.processes(), 10)


def test_just_as_a_request_has_been_sent(project):
    """The worker is then busy, and nobody is waiting for it yet."""
    project.plant("time.sleep(600)")
    project.commit()
    project.at_startup(
        """
        import signal, socket

        def interrupt_after_the_load(self, data, send=socket.socket.sendall):
            send(self, data)
            if b'"do": "load"' in data:
                signal.default_int_handler(signal.SIGINT, None)

        socket.socket.sendall = interrupt_after_the_load
        """
    )
    process = project.start("rlxbench", "run")
    assert process.communicate(timeout=30)[0].splitlines()[-1] == LINE


def test_while_the_command_is_still_importing_its_libraries(project):
    project.at_startup(
        """
        import signal, sys

        def interrupt_the_import(event, arguments):
            if event == "import" and arguments[0] == "typer":
                signal.raise_signal(signal.SIGINT)

        sys.addaudithook(interrupt_the_import)
        """
    )
    assert project.rlxbench("regressions", status=130) == f"{LINE}\n"
