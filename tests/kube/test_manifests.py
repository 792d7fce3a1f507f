"""What `ovn-lb-kube manifests` and the chart print, as the API server sees it."""

import pytest
import yaml

from ovn_lb_provider.k8s import NAME, NAMESPACE
from ovn_lb_provider.k8s.parts import PARTS
from sandbox.errors import SandboxError
from sandbox.kube import CHART, printed_manifests


def test_kubectl_accepts_all_of_it_strictly(cluster):
    objects = printed_manifests()
    arguments = "apply", "--dry-run=server", "--validate=strict", "--output=name", "-f-"
    applied = cluster.kubectl(*arguments, stdin=yaml.dump_all(objects)).splitlines()
    assert len(applied) == len(objects)


def test_for_services_alone_the_pod_meets_the_restricted_standard(cluster, namespace):
    cluster.kubectl(
        "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    (deployment,) = [o for o in printed_manifests("--part=services") if o["kind"] == "Deployment"]
    spec = deployment["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": spec}
    created = cluster.kubectl(
        "create", "-n", namespace, "--dry-run=server", "-f-", stdin=yaml.dump(pod)
    )
    assert created.startswith("pod/x created")


@pytest.mark.parametrize(
    ("verb", "resource", "accounts"),
    [
        ("patch", "services", [NAME]),
        ("list", "pods", [f"{NAME}-ports"]),
        ("list", "services", [NAME, f"{NAME}-multicluster"]),
        ("delete", "services", []),
        ("get", "secrets", []),
        ("create", "pods", []),
        ("patch", "nodes", []),
    ],
)
def test_no_part_has_rights_to_spare(cluster, verb, resource, accounts):
    def may(account):
        asked = {"namespace": "default", "verb": verb, "resource": resource}
        spec = {"user": f"system:serviceaccount:{NAMESPACE}:{account}", "resourceAttributes": asked}
        path = "apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.admin.request("POST", path, {"spec": spec})["status"]["allowed"]

    assert [each.workload for each in PARTS if may(each.workload)] == accounts


def test_a_part_is_the_same_whichever_others_are_chosen():
    whole, alone = printed_manifests(), [printed_manifests(f"--part={e.name}") for e in PARTS]
    assert [alone[0][0], *(obj for each in alone for obj in each[1:])] == [*whole]
    assert all(each[0] == whole[0] for each in alone)


def rendered(cluster, *values, namespace=NAMESPACE):
    settings = (f"--set={each}" for each in values)
    text = cluster.helm("template", NAME, str(CHART), f"--namespace={namespace}", *settings)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def test_the_chart_gives_what_the_manifests_do(cluster):
    found = rendered(cluster, "ports.enabled=true", "multicluster.enabled=true")
    for (kind, _), each in found.items():
        if kind == "CustomResourceDefinition":
            annotations = each["metadata"].pop("annotations")
            assert annotations.pop("helm.sh/resource-policy") == "keep"
            each["metadata"] |= {"annotations": annotations} if annotations else {}
    printed = {(each["kind"], each["metadata"]["name"]): each for each in printed_manifests()[1:]}
    assert found == printed, "run tools/genchart.py, or set the versions in Chart.yaml"


def test_the_chart_takes_a_digest_and_a_nodes_folders_and_refuses_a_typo(cluster):
    values = "ports.enabled=true", "image.digest=sha256:0", "ports.cni.hostPaths.plugins=/cni"
    pod = rendered(cluster, *values)["DaemonSet", "ovn-lb-cni"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == f"localhost/{NAME}@sha256:0"
    assert pod["volumes"][0]["hostPath"]["path"] == "/cni"
    with pytest.raises(SandboxError, match="replica"):
        rendered(cluster, "replica=3")


def test_the_charts_values_reach_the_objects(cluster, namespace):
    found = rendered(
        cluster,
        *("image.repository=example.org/lb", "image.tag=7", "imagePullSecrets[0].name=pull"),
        *("replicas=3", "resources.limits.memory=1Gi", "nodeSelector.role=edge"),
        *("tolerations[0].operator=Exists", "metrics.annotations=true"),
        *("metrics.podMonitor.enabled=true", "multicluster.enabled=true"),
        *("multicluster.replicas=1", "multicluster.podDisruptionBudget.enabled=false"),
        "multicluster.mcsCrds=false",
        namespace=namespace,
    )
    spec, other = (found["Deployment", e]["spec"] for e in (NAME, f"{NAME}-multicluster"))
    pod, (container,) = spec["template"]["spec"], spec["template"]["spec"]["containers"]
    assert (spec["replicas"], other["replicas"], container["image"]) == (3, 1, "example.org/lb:7")
    assert (pod["imagePullSecrets"], pod["nodeSelector"]) == ([{"name": "pull"}], {"role": "edge"})
    assert (pod["tolerations"][-1], container["resources"]["limits"]) == (
        {"operator": "Exists"},
        {"memory": "1Gi"},
    )
    assert spec["template"]["metadata"]["annotations"]["prometheus.io/port"] == "9797"
    assert [name for kind, name in found if kind == "PodDisruptionBudget"] == [NAME]
    assert found.pop(("PodMonitor", NAME))["spec"]["selector"] == spec["selector"]
    del found["PodMonitor", f"{NAME}-multicluster"]
    text = yaml.dump_all(found.values())
    assert (NAMESPACE in text, "name: serviceimports." in text) == (False, False)
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", stdin=text)
