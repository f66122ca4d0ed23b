"""The results, as Markdown."""

import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.processes import ALL_CORES
from bench.sink import PROVIDERS


class Figure(NamedTuple):
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


class SenderCost(NamedTuple):
    provider: str
    sender: str
    microseconds: float
    go_microseconds: float
    seconds: float | None

    @property
    def per_cpu_second(self) -> float:
        return 1e6 / self.microseconds


@dataclass
class Report:
    figures: list[Figure] = field(default_factory=list)
    costs: list[SenderCost] = field(default_factory=list)

    def note(self, what: str, measured: str) -> None:
        self.figures.append(Figure(what, measured))

    def under(self, what: str, value: float, limit: float, form: str) -> None:
        self.figures.append(Figure(what, form.format(value), f"under {_plain(form, limit)}", value < limit))

    def at_least(self, what: str, value: float, least: float, form: str) -> None:
        self.figures.append(
            Figure(what, form.format(value), f"{_plain(form, least)} or more", value >= least)
        )

    def markdown(self) -> str:
        verdicts = {True: "met", False: "**missed**", None: ""}
        figures = [(*figure[:3], verdicts[figure.met]) for figure in self.figures]
        tables = [_table(("Measure", "Result", "Target", ""), "lrll", figures)]
        if self.costs:
            heads = ("Service", "Sender", "CPU µs per push", "Pushes per CPU-second", "Against Go", "Fan-out")
            tables.append(_table(heads, "llrrrr", map(_cost_row, self.costs)))
        return "\n\n".join(tables)


def _plain(form: str, target: float) -> str:
    return re.sub(r"\{.*\}", f"{target:,g}", form)


def _cost_row(cost: SenderCost) -> tuple[str, ...]:
    return (
        PROVIDERS[cost.provider],
        cost.sender,
        f"{cost.microseconds:,.1f}",
        f"{cost.per_cpu_second:,.0f}",
        f"{cost.go_microseconds / cost.microseconds:.2f}x",
        f"{cost.seconds:.2f} s" if cost.seconds else "",
    )


def _table(heads: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> str:
    rule = ["---:" if side == "r" else "---" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, rule, *rows))


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    programs = {"Go": "go version", "Node": "node --version", "Redis": "redis-server --version"}
    versions = [f"Python {platform.python_version()}"]
    for name, command in programs.items():
        if version := re.search(r"\d+\.\d+(\.\d+)?", subprocess.getoutput(command)):
            versions.append(f"{name} {version[0]}")
    memory = psutil.virtual_memory().total / 2**30
    cpu = model[1] if model else platform.machine()
    return f"{cpu}, {len(ALL_CORES)} cores, {memory:.0f} GiB; {', '.join(versions)}"
