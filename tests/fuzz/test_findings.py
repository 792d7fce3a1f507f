"""What `tools/fuzz` has found, others of those kinds, and its seeds. This needs no atheris."""

import pytest

from tests.fuzz.targets import TARGETS

DEEP = "[" * 2000 + "]" * 2000
CNI = 'CNI_COMMAND=DEL\nCNI_CONTAINERID=c\nCNI_IFNAME=eth0\nstdin={"cniVersion": "1.0.0", %s}'
FINDINGS = {
    "a deep request": ("record", f"format=1\nrequest={DEEP}"),
    "a deep balancer": ("record", f"format=1\nbalancer={DEEP}"),
    "a deep mark on a port": ("rows", f"ovn-lb:hidden={DEEP}"),
    "a deep node": ("rows", f"ovn-lb:node:x={DEEP}"),
    "a deep proxy": ("rows", f'ovn-lb:proxy={{"newer": {DEEP}}}'),
    "endless room": (
        "rows",
        'ovn-lb:node:x={"alive": 1, "release": "", "proxies": [1e999, 0, []]}',
    ),
    "a deep configuration": ("cni", f"stdin={DEEP}"),
    "half a character": ("cni", CNI % r'"integrationBridge": "\ud800"'),
    "a NUL in a path": ("cni", CNI % r'"kubeconfig": "\u0000"'),
}


@pytest.mark.parametrize(("name", "text"), FINDINGS.values(), ids=FINDINGS)
def test_a_finding_stays_mended(name, text):
    target, _ = TARGETS[name]
    assert target(text.encode()) is None


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_passes(name):
    target, seeds = TARGETS[name]
    assert {target(each) for each in seeds} == {None}
