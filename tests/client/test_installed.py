"""The package as someone else's project gets it."""

import os
import subprocess
import sys
import sysconfig
import venv

from tests.client.examples import clean_environment, examples_in
from tests.support import ROOT

NOT_RECOMPILED = """
def test_pytest_has_not_recompiled_the_relay(pombo):
    import pombo_push.app
    assert type(pombo_push.app.__loader__).__name__ == "SourceFileLoader"
"""


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=clean_environment(), capture_output=True, text=True, timeout=170
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def modules_after(statement, cwd):
    loaded = run(sys.executable, "-c", f"import sys; {statement}; print(*sys.modules)", cwd=cwd)
    return set(loaded.split())


def test_the_library_loads_no_redis_firebase_or_webrtc(tmp_path):
    loaded = modules_after("from pombo_client import *; Client('a.eth/push'); Receiver()", tmp_path)
    assert not loaded & {"redis", "fakeredis", "firebase_admin", "aiortc", "aiohttp", "eth_account", "pytest"}


def test_the_plugin_costs_other_test_runs_nothing(tmp_path):
    added = modules_after("import pombo_client.testing.plugin", tmp_path) - modules_after(
        "import pytest", tmp_path
    )
    assert added == {
        "pombo_client",
        "pombo_client._lazy",
        "pombo_client.testing",
        "pombo_client.testing.plugin",
    }


def test_a_project_with_only_the_wheel_passes_a_short_test_under_xdist(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=os.name == "posix")
    python, project = tmp_path / "env" / "bin" / "python", tmp_path / "project"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        wheel,
        cwd=tmp_path,
    )
    # There is no network here, so the dependencies are lent. A path in a .pth file brings none of its own
    # .pth files, and so not the link to the checkout.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))

    project.mkdir()
    example = examples_in(ROOT / "docs" / "testing.md")[0].code
    assert example.count("\n") <= 6
    (project / "test_it.py").write_text(example)
    (project / "test_start.py").write_text(NOT_RECOMPILED)
    places = run(
        python, "-c", "import pombo_client as c, pombo_push as p; print(c.__file__, p.__file__)", cwd=project
    )
    assert all(place.startswith(str(packages)) for place in places.split())
    assert "4 passed" in run(python, "-m", "pytest", "-q", "-n", "2", "--dist", "each", cwd=project)
