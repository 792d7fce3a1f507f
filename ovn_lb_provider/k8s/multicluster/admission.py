"""The objects that the hub's administrator applies to admit a member, and deletes to remove it."""

import re

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.kube import LEASE, Json
from ovn_lb_provider.k8s.runtime.manifests import grant, resource

_IN_ITS_NAMESPACE = (
    api.EXPORTED_SERVICE.rule("list", "watch", "create", "update", "delete"),
    api.SLICE_EXPORT.rule("create", "update", "delete"),
    LEASE.rule("list", "watch", "create", "patch", names=(api.MEMBER_LEASE,)),
)
_EVERYWHERE = (api.SET_SERVICE.rule("list", "watch"), api.SLICE_EXPORT.rule("list", "watch"))


def check_cluster_id(cluster_id: str, option: str) -> None:
    if not re.fullmatch(api.CLUSTER_ID_PATTERN, cluster_id):
        raise BadConfiguration(
            f"{option}: {cluster_id[:80]!r} is not 1 to 48 lower-case letters, digits and inner "
            "hyphens"
        )


def admit(cluster_id: str) -> list[Json]:
    check_cluster_id(cluster_id, "--admit")
    home = api.member_namespace(cluster_id)
    namespace = resource("v1", "Namespace", home)
    namespace["metadata"]["labels"][api.CLUSTER_ID] = cluster_id
    token = resource("v1", "Secret", NAME, home, type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": NAME}
    return [
        namespace,
        resource("v1", "ServiceAccount", NAME, home),
        token,
        *grant(NAME, _IN_ITS_NAMESPACE, NAME, home, namespace=home),
        *grant(home, _EVERYWHERE, NAME, home),
    ]
