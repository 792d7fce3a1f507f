import pytest

from ovn_lb_provider.k8s.ports.network_policies import selects


def term(operator, key="app", *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({}, True),
        ({"matchLabels": {"app": "web"}}, True),
        ({"matchLabels": {"app": "web", "tier": "a"}}, False),
        (term("In", "app", "db", "web"), True),
        (term("NotIn", "app", "web"), False),
        (term("NotIn", "tier", "a"), True),
        (term("Exists"), True),
        (term("DoesNotExist"), False),
    ],
)
def test_a_pod_selector(selector, selected):
    assert selects(selector, {"app": "web"}) == selected
