"""Whole passes over an owner's load balancer."""

from dataclasses import replace

import pytest

from ovn_lb_provider.k8s.lb.model import Listener, LoadBalancer, Vip
from tests.unit.k8s.lb_cloud import Cloud
from tests.unit.k8s.service_builders import V4

WEB = LoadBalancer("web", (Vip(V4),), (Listener("TCP", 80),))


@pytest.fixture
def cloud():
    return Cloud()


def test_the_listeners_and_pools_of_others_stay_though_octavia_does_not_filter(cloud):
    cloud.settle(replace(WEB, listeners=(Listener("TCP", 22),)), uid="other")
    assert not cloud.settle(WEB).problem
    assert cloud.writes == ["POST loadbalancers"] * 2
