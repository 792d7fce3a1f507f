"""HTTPS shares the rows of TCP, here and under ovn-octavia-provider."""

from tests.functional.octavia import LISTENER, MEMBER, POOL

A, B = "10.0.0.10", "10.0.0.100"


def test_https_is_handed_back_in_the_tcp_row_and_taken_over_again(rig):
    ids = rig.lb(A, vip_address="10.0.0.200")
    pool = rig.octavia.create(POOL, ids.lb, protocol="HTTPS", lb_algorithm="ROUND_ROBIN")
    rig.settle()
    rig.octavia.create(MEMBER, ids.lb, pool_id=pool, address=B, protocol_port=443)
    rig.settle()
    secure = {"protocol": "HTTPS", "protocol_port": 443, "default_pool_id": pool}
    listener = rig.octavia.create(LISTENER, ids.lb, **secure)
    rig.settle()

    def served():
        row = rig.row(ids.lb)
        return row["protocol"], row["vips"]

    wanted = "tcp", {"10.0.0.200:80": f"{A}:80", "10.0.0.200:443": f"{B}:443"}
    assert served() == wanted

    rig.stop_agent()
    code, losses, _ = rig.cli("hand-back", "--confirm")
    named = [each["Object"] for each in losses if "served as now" in each["Loss"]]
    assert (code, named) == (0, [f"listener {listener}", f"pool {pool}", f"pool {pool}"])
    assert served() == wanted
    assert rig.row(ids.lb)["external_ids"][f"listener_{listener}"] == f"443:pool_{pool}"

    rig.start_agent()
    rig.settle()
    assert served() == wanted
