"""The alert rules, the dashboard and the docs name only what a live `/metrics` gives."""

import json
import re
from collections import defaultdict

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT

RULES = yaml.safe_load((ROOT / "config/alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "config/grafana.json").read_text())["panels"]
FROM_PROMETHEUS = {"job", "instance"}


@pytest.fixture
async def live(rig, emulators):
    """The values of each label of each metric, after a success and a failure."""
    await rig.start()
    await rig.devices("fcm", 1)
    await rig.devices("apns", 1)
    emulators.apns.fail(403, "InvalidProviderToken")
    await rig.wake()
    metrics = {}
    for family in text_string_to_metric_families((await rig.http("/metrics"))[1]):
        for sample in family.samples:
            labels = metrics.setdefault(sample.name, defaultdict(set))
            for label, value in sample.labels.items():
                labels[label].add(value)
    return metrics


def unknown_in(query, texts, live):
    """The metrics, labels and label values that a query and its texts use, and the relay does not give."""
    unknown, labels = [], set(FROM_PROMETHEUS)
    selectors = re.findall(r"\b((?:pombo|process)_\w+|up)\b(?:\{([^}]*)\})?", query)
    assert selectors, query
    for name, matchers in selectors:
        if name != "up" and name not in live:
            unknown.append(name)
            continue
        labels |= set(live.get(name, ()))
        for label, values in re.findall(r'(\w+)[=!~]+"([^"]*)"', matchers):
            if label not in FROM_PROMETHEUS:
                unknown += [value for value in values.split("|") if value not in live[name].get(label, ())]
    groups = re.findall(r"(?:by|without|on|ignoring) \(([^)]*)\)", query)
    used = re.findall(r"\w+", " ".join(groups)) + re.findall(r"\{\{\s*(?:\$labels\.)?(\w+)\s*\}\}", texts)
    return unknown + [label for label in used if label not in labels]


async def test_rules_dashboard_and_docs_fit_the_real_metrics(live):
    for rule in RULES:
        assert unknown_in(rule["expr"], " ".join(rule["annotations"].values()), live) == [], rule
    for target in (target for panel in PANELS for target in panel["targets"]):
        assert unknown_in(target["expr"], target.get("legendFormat", ""), live) == [], target
    mistyped = 'sum by (tag) (pombo_push_pushes_total{verdict="fine"}) / pombo_push_peers'
    assert unknown_in(mistyped, "{{ $labels.host }}", live) == ["fine", "pombo_push_peers", "tag", "host"]

    page = (ROOT / "docs/monitoring.md").read_text()
    ours = {re.sub("_(bucket|count|sum)$", "", name) for name in live if name.startswith("pombo_push_")}
    assert set(re.findall(r"^\| `(pombo_push_\w+)", page, re.MULTILINE)) == ours
    assert re.findall(r"^\| `(PomboPush\w+)", page, re.MULTILINE) == [rule["alert"] for rule in RULES]
