"""What a member's credential allows, and joining and leaving."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.multicluster import api, crds
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.kube import LEASE, NAMESPACE, Kube
from sandbox import programs
from sandbox.clusterset import Member
from sandbox.kube import printed_manifests
from sandbox.kube_controller import KubeController
from sandbox.relay import Relay
from sandbox.settings import VENV
from tests.kube.multicluster.world import A, B, becomes, export_headless, hub_key, reaches, sees

PAGE = Path(__file__).parents[3] / "docs/multicluster.md"


def test_a_credential_cannot_write_as_another_member(hub, one, two, web):
    key, name = hub_key(two, export_headless(two, web, B)), api.hub_name(web)
    sees(one, web, two=[B])
    theirs = hub.get(api.EXPORTED_SERVICE, f"{two.home}/{name}")
    forged = {"metadata": {"namespace": two.home, "name": "a.b"}, "spec": theirs["spec"]}
    relabelled = {"metadata": {"labels": {api.CLUSTER_ID: "two"}}}
    with closing(Kube.connect(str(one.hub_kubeconfig))) as kube:
        for attempt in [
            lambda: kube.create(api.EXPORTED_SERVICE, forged),
            lambda: kube.replace(api.EXPORTED_SERVICE, theirs),
            lambda: kube.replace(api.SLICE_EXPORT, hub.get(api.SLICE_EXPORT, key)),
            lambda: kube.delete(api.SLICE_EXPORT, key),
            lambda: kube.patch(LEASE, f"{two.home}/{api.MEMBER_LEASE}", {"spec": {}}),
            lambda: kube.replace(api.SET_SERVICE, hub.get(api.SET_SERVICE, name)),
            lambda: kube.patch(NAMESPACE, one.home, relabelled),
            lambda: kube.request("GET", f"api/v1/namespaces/{two.home}/secrets/{NAME}"),
        ]:
            with pytest.raises(KubeError) as refusal:
                attempt()
            assert refusal.value.code == 403


def test_the_namespaces_label_says_who_a_member_is(hub, one, two, web):
    def label(value):
        hub.patch(NAMESPACE, one.home, {"metadata": {"labels": {api.CLUSTER_ID: value}}})

    export_headless(one, web, A)
    try:
        label("renamed")
        sees(two, web, renamed=[A])
        label(None)
        sees(two, web)
        assert api.CLUSTER_ID in reaches(one, web, "Ready", "Pending")["message"]
    finally:
        label("one")
    sees(two, web, one=[A])


@pytest.mark.long
def test_a_second_cluster_with_the_same_configuration_is_turned_away(hub, one, two, web):
    key = hub_key(one, export_headless(one, web, A))
    sees(two, web, one=[A])
    before = hub.get(api.SLICE_EXPORT, key)
    two.controller.stop()
    try:
        two.join(cluster_id="one", hub_kubeconfig=one.hub_kubeconfig)
        two.controller.start()
        export_headless(two, web, B)
        assert "Another cluster holds" in reaches(two, web, "Ready", "Failed")["message"]
        assert hub.get(api.SLICE_EXPORT, key) == before
    finally:
        two.controller.stop()
        two.join()


@pytest.mark.long
def test_leaving_and_joining_as_the_manual_says(clusterset, hub, one, two, web, tmp_path):
    def follow(title):
        """The section's script, with the contexts `hub` and `east` being ours."""
        section = PAGE.read_text().partition(f"\n## {title}\n")[2]
        script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("east", "two")
        env = {
            "PATH": f"{VENV / 'bin'}:{programs.search_path()}",
            "HOME": str(tmp_path),
            "KUBECONFIG": f"{clusterset.hub.kubeconfig}:{contexts}",
            "HUB_URL": clusterset.hub.url,
        }
        subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script], env=env, cwd=tmp_path, check=True
        )

    contexts = tmp_path / "two"
    contexts.write_text(two.cluster.kubeconfig.read_text().replace('"admin"', '"two-admin"'))
    export_headless(one, web, A)
    export_headless(two, web, B)
    sees(two, web, one=[A], two=[B])
    two.controller.stop()
    try:
        follow("Leaving")
        sees(one, web, one=[A])
        sees(two, web)
        assert two.kube.list(api.SERVICE_IMPORT) == two.kube.list(api.SERVICE_EXPORT) == []
        kinds = (
            "namespaces,clusterroles,clusterrolebindings,endpointsliceexports,clustersetservices"
        )
        assert two.home not in clusterset.hub.kubectl("get", kinds, "-A", "-oyaml")
        follow("Joining")
    finally:
        two.join()
    two.join(hub_kubeconfig=tmp_path / "hub.kubeconfig")
    two.controller.start()
    two.export(web)
    sees(one, web, one=[A], two=[B])


def test_our_crds_give_way_to_others_of_their_name(one, two, web):
    ours = [each for each in crds.definitions() if crds.is_standard(each)]
    without = printed_manifests("--part=multicluster", "--no-mcs-crds")
    assert [o for o in printed_manifests("--part=multicluster") if o not in without] == ours

    export_headless(one, web, A)
    reaches(one, web, "Ready", "Exported")
    approved = {"api-approved.kubernetes.io": "https://example.org/approval"}
    others = [
        o | {"metadata": {"name": o["metadata"]["name"], "annotations": approved}} for o in ours
    ]
    one.cluster.kubectl(
        "apply", "--server-side", "--force-conflicts", "-f-", stdin=yaml.dump_all(others)
    )
    older = f"serviceexports.v1alpha1.{api.MCS_GROUP}"
    assert "/web" in one.cluster.kubectl("get", older, "-A", "-oname")
    one.set_slice(web, [B])
    sees(one, web, one=[B])
    becomes(lambda: one.condition(web, "Ready")["status"], "True")


@pytest.mark.long
def test_the_hub_can_be_a_member_too(clusterset, hub, hub_controller, one, web):
    hub.create(NAMESPACE, {"metadata": {"name": web.partition("/")[0]}})
    hub_controller.stop()
    with Relay(clusterset.hub.port) as relay:
        both = Member(clusterset.hub, clusterset.hub, relay)
        both.join(role="hub,member")
        with both.controller:
            export_headless(both, web, A)
            export_headless(one, web, B)
            for member in both, one:
                sees(member, web, hub=[A], one=[B])
    hub.delete(NAMESPACE, both.home)


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"role": "leader"}, "role = 'leader'"),
        ({"role": "member", "cluster_id": "a"}, "needs cluster_id and hub_kubeconfig"),
        ({"role": "member", "cluster_id": "A", "hub_kubeconfig": "x"}, "cluster_id: 'A' is not"),
        ({"role": "member", "cluster_id": "a", "hub_kubeconfig": "x"}, "hub_kubeconfig: cannot"),
    ],
)
def test_a_bad_option_stops_the_start(one, options, words):
    file = KubeController(one.cluster, multicluster=options).config_file
    command = [VENV / "bin" / NAME, "controller", "--config-file", file]
    ended = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert (ended.returncode, words in ended.stderr) == (2, True), ended.stderr
