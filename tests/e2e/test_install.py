"""Installed outside the checkout, the command does the whole job.

The tests have no network, so the new environment borrows this one's dependencies, but not its project.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.relays import Folder

PROJECT = ("pyproject.toml", "README.md", "LICENSE", ".gitignore", "pombo_push", "client")
CHANNEL = "0xe6074163b9139f27be989b86c7284ff1ce1da179/a1b2c3d4-1"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # The wheel is built from the sdist.
    return next((source / "dist").glob("*.whl"))


def from_git(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run(
        "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test", cwd=source
    )
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
async def test_the_installed_commands_wake_a_device(tmp_path, emulators, package):
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for name in PROJECT:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    python = venv / "bin/python"
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *flags, package(source), cwd=tmp_path)
    shutil.rmtree(source)
    assert Path(
        run(python, "-c", "import pombo_push; print(pombo_push.__file__)", cwd=tmp_path)
    ).is_relative_to(venv)

    devices = [emulators.device(kind) for kind in ("webpush", "fcm", "apns")]
    async with Folder(tmp_path / "relay", emulators.settings(), str(venv / "bin/pombo-push")) as folder:
        await folder.register(*devices, tag="0x65")
        assert "<html" in (await folder.http("/"))[1]
        client = Folder(tmp_path / "client", command=str(venv / "bin/pombo-client"))
        done = await client.cli(
            "wake",
            CHANNEL,
            "--entry-point",
            folder.info["entryPoint"],
            "--push-stream",
            folder.info["pushStream"],
        )
        assert done.returncode == 0, done.stderr
        for device in devices:
            assert (await device.next_push(30)).payload["tag"] == "0x65"
