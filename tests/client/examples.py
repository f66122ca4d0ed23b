"""Runs the fenced examples of a Markdown page as a reader would.

    for example in examples_in(ROOT / "README.md"):
        output = example.run(tmp_path, environment)

A `sh` block runs in bash and stops at its first failure. A `python` block runs as a script, or under pytest
if it defines tests. Whatever an example leaves running is ended with it.
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pombo_push.settings import NAMES

_SHELLS = ("sh", "bash", "shell")
_NOT_CODE = ("text", "json", "ini", "yaml", "mermaid")


def clean_environment(**more):
    """This interpreter's commands first on the path, and none of the developer's own settings."""
    kept = {n: v for n, v in os.environ.items() if n not in NAMES and not n.startswith(("PYTEST_", "RELAY_"))}
    return kept | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | more


@dataclass(frozen=True)
class Example:
    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def is_tests(self):
        return self.language == "python" and "def test_" in self.code

    def run(self, folder, environment=None):
        """Returns what it printed. Fails if it does."""
        script = folder / f"test_line_{self.line}.{'py' if self.language == 'python' else 'sh'}"
        script.write_text(self.code)
        if self.language in _SHELLS:
            command = ["bash", "-euo", "pipefail"]
        else:
            assert self.language == "python", f"{self}: cannot run a {self.language!r} block"
            command = [sys.executable, "-m", "pytest", "-q"] if self.is_tests else [sys.executable]
        log = script.with_suffix(".log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, script.name],
                cwd=folder,
                env=clean_environment(**environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            assert process.wait(150) == 0, f"{self} failed:\n{log.read_text()}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        return log.read_text()


def examples_in(page):
    text = page.read_text()
    blocks = re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    found = (Example(page.name, text.count("\n", 0, block.start()) + 1, *block.groups()) for block in blocks)
    return [example for example in found if example.language not in _NOT_CODE]
