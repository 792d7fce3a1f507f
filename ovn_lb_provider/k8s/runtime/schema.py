"""Helpers that build CustomResourceDefinitions and their OpenAPI schemas."""

from collections.abc import Mapping

from ovn_lb_provider.k8s.runtime.kube import Json, Kind
from ovn_lb_provider.k8s.runtime.manifests import resource

TEXT: Json = {"type": "string"}
NUMBER: Json = {"type": "integer"}
FLAG: Json = {"type": "boolean"}


def record(*required: str, **fields: Json) -> Json:
    needs = {"required": [*required]} if required else {}
    return {"type": "object", "properties": fields, **needs}


def array(items: Json, maximum: int | None = None, key: str | None = None) -> Json:
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]} if key else {}
    return {"type": "array", "items": items, **keyed} | ({"maxItems": maximum} if maximum else {})


def one_of(*words: str) -> Json:
    return TEXT | {"enum": [*words]}


def between(minimum: int, maximum: int) -> Json:
    return NUMBER | {"minimum": minimum, "maximum": maximum}


def definition(
    kind: Kind,
    schema: Json,
    columns: Mapping[str, str] | None = None,
    scope: str = "Namespaced",
    status: bool = False,
) -> Json:
    """Build a CRD. `columns` maps headings to JSON paths. `status` adds that subresource."""
    shown = [{"name": name, "jsonPath": path, **TEXT} for name, path in (columns or {}).items()]
    age = {"name": "Age", "jsonPath": ".metadata.creationTimestamp", "type": "date"}
    version = {
        "name": kind.api_version.removeprefix(f"{kind.group}/"),
        "served": True,
        "storage": True,
        "additionalPrinterColumns": [*shown, age],
        "schema": {"openAPIV3Schema": schema},
        **({"subresources": {"status": {}}} if status else {}),
    }
    names = {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()}
    spec = {"group": kind.group, "scope": scope, "names": names, "versions": [version]}
    name = f"{kind.plural}.{kind.group}"
    return resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
