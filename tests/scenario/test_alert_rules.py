"""Prometheus's own tool on the files under etc/. These tests start no cloud."""

from pathlib import Path

import yaml

from sandbox import programs
from tests.watching import RULES, alerts, dashboard_queries

CASES = Path(__file__).with_name("alert-rules.test.yml")


def test_the_rules_are_valid():
    assert f"{len(alerts())} rules found" in programs.run("promtool", "check", "rules", RULES)


def test_each_alert_fires_when_it_should_and_only_then():
    assert "SUCCESS" in programs.run("promtool", "test", "rules", CASES)
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    assert cases == {(name, fires) for name in alerts() for fires in (False, True)}


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"q{n}", "expr": query} for n, query in enumerate(dashboard_queries())]
    file = tmp_path / "queries.yml"
    file.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in programs.run("promtool", "check", "rules", file)
