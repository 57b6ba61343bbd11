"""On an NVIDIA GPU with CuPy: `doctor` when it is idle and when a second process loads it, and a run that waits.

python scripts/gpu_contention.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOG = "import cupy\nx = cupy.ones(1 << 28, 'f4')\nprint(flush=True)\nwhile True:\n    float((x * x).max())\n"
RLXBENCH = [sys.executable, "-m", "rlxbench"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hog.py").write_text(HOG)
        Path(folder, "gpu.toml").write_text('devices = "cupy-cuda"\npolicies = "f32"\nsizes = "large"\n')
        idle = subprocess.run([*RLXBENCH, "doctor", "--quick"], cwd=folder)
        with subprocess.Popen([sys.executable, "hog.py"], cwd=folder, stdout=subprocess.PIPE) as hog:
            try:
                assert hog.stdout and hog.stdout.readline()
                time.sleep(1.5)
                busy = subprocess.run([*RLXBENCH, "doctor", "--quick"], cwd=folder, stdout=subprocess.PIPE, text=True)
                print(busy.stdout, flush=True)
                command = [*RLXBENCH, "run", "matmul", "--profile=gpu.toml"]
                run = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
                assert run.stderr
                print(first := run.stderr.readline(), flush=True)
                time.sleep(2)
                waited = first.startswith("Waiting") and run.poll() is None
            finally:
                hog.kill()
        print(run.communicate()[1])
    found = {
        "passes when idle": idle.returncode == 0,
        "names the second process": busy.returncode == 1 and f"process {hog.pid} " in busy.stdout,
        "a run waits, and then measures": waited and run.returncode == 0,
    }
    print(found)
    sys.exit(not all(found.values()))


if __name__ == "__main__":
    main()
