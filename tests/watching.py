"""The agent's endpoint as Prometheus sees it, and the rules and the dashboard that we ship."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from sandbox.waiting import wait_for

ROOT = Path(__file__).parent.parent
RULES = ROOT / "etc/prometheus/ovn-lb-agent.rules.yml"
DASHBOARD = ROOT / "etc/grafana/ovn-lb-agent.json"

_SERVICES = "northbound", "southbound", "neutron", "octavia_api", "octavia_sockets"
ALL_UP = {f"connection_up {each}": 1 for each in _SERVICES}


def alerts():
    """Each one's query, by its name."""
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def dashboard_queries():
    """With the variables filled in, as Grafana would."""
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [q.replace("$job", "ovn-lb-agent").replace("$__rate_interval", "1m") for q in queries]


class Endpoint:
    def __init__(self, port):
        self.port = port

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def scrape(self):
        """Values under keys such as "active" and "members ERROR"."""
        return {
            " ".join([each.name.removeprefix("ovn_lb_agent_"), *each.labels.values()]): each.value
            for each in self.samples()
        }

    def expect(self, wanted, timeout=30):
        """Wait until one scrape shows these values. None stands for a series that is absent."""

        def shown():
            with suppress(ConnectionError):
                scraped = self.scrape()
                return {key: scraped.get(key) for key in wanted}

        try:
            wait_for(lambda: shown() == wanted, "metrics", timeout)
        except TimeoutError:
            assert shown() == wanted

    def expect_above(self, key, least):
        wait_for(lambda: self.scrape().get(key, 0) > least, f"{key} to pass {least}")
