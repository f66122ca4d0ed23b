"""The docs name what exists, and link to what exists."""

import re

import pytest
import typer

from pombo_push.cli import app
from pombo_push.protocol.refusal import Reason
from pombo_push.settings import NAMES
from tests.client.examples import examples_in
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_setting_reason_and_command_is_documented():
    assert [name for name in NAMES if name.isupper() and f"`{name}`" not in text_of("settings.md")] == []
    assert [reason for reason in Reason if f"`{reason}`" not in text_of("protocol.md")] == []
    commands = typer.main.get_command(app).commands.keys() - {"help"}
    assert [name for name in commands if f"| `{name}" not in text_of("commands.md")] == []


def test_the_readmes_test_passes(tmp_path):
    [example] = [example for example in examples_in(ROOT / "README.md") if example.is_tests]
    assert "1 passed" in example.run(tmp_path)


async def test_the_backup_example_runs(folder):
    await folder.cli("generate-keys")
    [example] = examples_in(ROOT / "docs/commands.md")
    assert "Read 0 rows" in example.run(folder.path)
