"""`make` takes a Python that the locked packages install on, or says what to install."""

import subprocess
import sys

import pytest

from tests.support import ROOT


def find_among(folder, minors, *named):
    for name, minor in minors.items():
        pretend = f"import sys; sys.version_info = (3, {minor}, 1); "
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{pretend}$2"\n')
        (folder / name).chmod(0o755)
    command = [ROOT / "scripts/find-python", *named]
    return subprocess.run(command, env={"PATH": str(folder)}, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("minor", "chosen"), [(10, "python3.12"), (11, "python3"), (13, "python3"), (14, "python3.12")]
)
def test_the_default_python_is_passed_over_only_if_it_cannot_serve(tmp_path, minor, chosen):
    assert find_among(tmp_path, {"python3": minor, "python3.12": 12}).stdout == f"{chosen}\n"


def test_a_named_python_that_cannot_serve_is_refused_with_the_fix(tmp_path):
    result = find_among(tmp_path, {"python3": 13, "mine": 14}, "mine")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Tried: mine" in result.stderr
    assert "install python3.13" in result.stderr
