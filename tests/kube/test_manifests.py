"""What `ovn-lb-kube manifests` prints, as the API server sees it."""

import pytest
import yaml

from ovn_lb_provider.k8s import NAME, NAMESPACE
from sandbox.kube import printed_manifests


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
    ("verb", "resource", "allowed"),
    [
        ("patch", "services", True),
        ("delete", "services", False),
        ("get", "secrets", False),
        ("create", "pods", False),
        ("patch", "nodes", False),
    ],
)
def test_the_controller_has_no_rights_to_spare(cluster, verb, resource, allowed):
    asked = {"namespace": "default", "verb": verb, "resource": resource}
    spec = {"user": f"system:serviceaccount:{NAMESPACE}:{NAME}", "resourceAttributes": asked}
    path = "apis/authorization.k8s.io/v1/subjectaccessreviews"
    assert cluster.admin.request("POST", path, {"spec": spec})["status"]["allowed"] == allowed
