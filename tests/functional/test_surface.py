"""Whatever a release offered is still there. tests/surface says what that covers."""

import pytest

from tests import surface

pytest.importorskip("lightkube", reason="the surface includes that of the k8s extra")

FIRST = "847ae03"
K8S = "ovn_lb_provider/k8s"
POD_PORTS = "resource podports.ovn-lb.openstack.org/v1 $"

# Edits of the first release, whose text cannot change: the file, old, new, and the breach.
BREAKAGES = [
    ("setup.cfg", "k8s =", "kube =", "lost: extra k8s"),
    ("setup.cfg", "ovn-lb-cni =", "cni =", "lost: entry-point console_scripts ovn-lb-cni"),
    ("devstack/settings", "\nOVN_LB_PROVIDER_DIR=", "\nDIR=", "lost: devstack-setting OVN_LB_"),
    ("ovn_lb_provider/cli/commands.py", "--remove-orphans", "--prune-orphans", "sync --remove-"),
    ("ovn_lb_provider/cli/commands.py", '"Severity"', '"Level"', "doctor [].Severity"),
    ("ovn_lb_provider/cli/describe.py", '"probed_from"', '"from"', ".mappings[].probed_from"),
    ("ovn_lb_provider/cli/describe.py", "len(holders)", "str(holders)", ".references is int"),
    ("ovn_lb_provider/cli/app.py", "= 2, 3", "= 2, 4", "lost: exit ovn-lb diff without Octavia"),
    ("ovn_lb_provider/config.py", '"strict"', '"picky"', "lost: option octavia.conf [ovn] strict"),
    ("ovn_lb_provider/config.py", "max=2000", "max=1500", "max_members_per_pool requires max"),
    ("ovn_lb_provider/driver.py", "dict(FLAVOR_KEYS)", "{}", "lost: flavor-key fast_refusal"),
    ("ovn_lb_provider/driver.py", "def validate_flavor", "def _flavor", ".validate_flavor()"),
    ("ovn_lb_provider/driver.py", "cascade: bool = False", "cascade", "requires cascade"),
    ("ovn_lb_provider/helper/mappings.py", "(self, address:", "(self, address, /, *_:", "by name"),
    ("sandbox/cloud.py", "def repair_neutron", "def repair", "Cloud.repair_neutron()"),
    ("sandbox/cloud.py", "self.octavia_conf =", "self.conf =", "Cloud.octavia_conf"),
    (f"{K8S}/ports/commands.py", 'add("free"', 'add("drain"', "command ovn-lb-kube pools free"),
    (f"{K8S}/ports/commands.py", '"VLAN"', '"TAG"', "pools show column VLAN"),
    (f"{K8S}/ports/commands.py", '{"pools": pools', '{"all": pools', "pools list .pools"),
    (f"{K8S}/ports/commands.py", '"--count",', '"--count", required=True,', "requires --count"),
    (f"{K8S}/cni/install.py", '"--bin-dir"', '"--bin"', "command ovn-lb-cni install --bin-dir"),
    (f"{K8S}/cni/protocol.py", '"0.3.0", ', "", "lost: cni version 0.3.0"),
    (f"{K8S}/cni/protocol.py", '"gw"', '"via"', "lost: output ovn-lb-cni ADD .routes[].gw"),
    (f"{K8S}/runtime/config.py", '"watch_timeout"', '"watch"', "[kubernetes] watch_timeout"),
    (f"{K8S}/services/annotations.py", "    ip_mode:", "    mode:", "ovn-lb.openstack.org/ip-mode"),
    (f"{K8S}/services/annotations.py", "}lb-method", "}method", "openstack.org/lb-method"),
    (f"{K8S}/ports/options.py", "}/port-driver", "}/driver", "ovn-lb.openstack.org/port-driver"),
    (f"{K8S}/lb/floating.py", '"ovn-lb-keep"', '"keep"', "lost: mark ovn-lb-keep"),
    (f"{K8S}/runtime/metrics.py", "LEADER = Gauge", "LEADER = Counter", "_leader is gauge"),
    (f"{K8S}/runtime/metrics.py", '"controller", "result"', '"controller"', "label result"),
    (f"{K8S}/ports/metrics.py", "_pool_waiting_pods", "_waiting", "_pool_waiting_pods is gauge"),
    (f"{K8S}/ports/manifests.py", "parentMAC=TEXT,", "", f"lost: {POD_PORTS}.status.parentMAC"),
    (f"{K8S}/ports/manifests.py", "mtu=NUMBER", "mtu=TEXT", f"{POD_PORTS}.status.mtu is integer"),
    (f"{K8S}/ports/manifests.py", '"mtu", "a', '"mtu", "routes", "a', "requires field routes"),
]


def unpacked(commit, folder):
    if not surface.in_history(commit):
        pytest.skip(f"this tree's history lacks {commit}")
    return surface.unpack(commit, folder)


def test_today_keeps_the_promises_of_every_release():
    assert FIRST in surface.RELEASES
    today = surface.extract(surface.REPOSITORY)
    for commit in surface.RELEASES:
        breaches = surface.breaches(surface.recorded(commit), today)
        assert not breaches, "\n".join([f"Users of {commit} would break:", *breaches])


@pytest.mark.parametrize("commit", surface.RELEASES)
def test_the_recorded_surface_is_what_the_release_gives(commit, tmp_path):
    assert surface.extract(unpacked(commit, tmp_path)) == surface.recorded(commit)


def test_each_kind_of_breakage_is_found(tmp_path):
    checkout = unpacked(FIRST, tmp_path)
    for name, old, new, _ in BREAKAGES:
        text = (checkout / name).read_text()
        assert old in text
        (checkout / name).write_text(text.replace(old, new))
    found = "\n".join(surface.breaches(surface.recorded(FIRST), surface.extract(checkout)))
    assert [breach for *_, breach in BREAKAGES if breach not in found] == []


@pytest.mark.parametrize(
    ("released", "today", "breaches"),
    [
        ("x", "x, x.y, z", []),
        ("x, x.y", "x", ["lost: x.y"]),
        ("x, x requires y", "x", []),
        ("x", "x, x requires y", ["new: x requires y"]),
        ("x", "x, x.y, x.y requires z", []),
        ("x", "x, x requires max 9", ["new: x requires max 9"]),
        ("x, x requires max 9", "x, x requires max 10", []),
        ("x, x requires max 9", "x, x requires max 8", ["new: x requires max 8"]),
        ("x, x requires minItems 1", "x, x requires minItems 0", []),
        ("x, x requires min 0.1", "x, x requires min 1", ["new: x requires min 1"]),
        ("x, x requires max_a", "x, x requires max_b", ["new: x requires max_b"]),
    ],
)
def test_promises_may_only_be_added_and_demands_only_eased(released, today, breaches):
    assert surface.breaches({*released.split(", ")}, {*today.split(", ")}) == breaches
