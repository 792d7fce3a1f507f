"""Reads what a server on a loopback port shows over HTTP: its health, and its metrics."""

import http.client
from collections.abc import Mapping
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families


def get(port: int, path: str, timeout: float = 5) -> tuple[int, str]:
    """The status and text of a page. The status is 0 if the server is down."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)) as connection:
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""


def get_page(port: int, path: str) -> str:
    """The text of a page. Empty unless the status is 200."""
    status, text = get(port, path)
    return text if status == http.HTTPStatus.OK else ""


def answers_http(port: int) -> bool:
    return 0 < get(port, "/", timeout=2)[0] < http.HTTPStatus.BAD_REQUEST


def metric(page: str, name: str, labels: Mapping[str, str]) -> float:
    """The sum of a Prometheus page's samples that have this name and these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
