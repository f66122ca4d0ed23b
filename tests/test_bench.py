import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("module", ["bench", "bench.streamr", "bench.chaos"])
def test_the_benchmarks_still_load(module):
    """They use the source and the tests' helpers, and are too slow to run here."""
    assert "usage" in subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT, text=True)
