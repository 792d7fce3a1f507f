"""From one member's objects to the other's, through the hub. No cloud is needed."""

import time

import pytest

from ovn_lb_provider.k8s.multicluster import api
from ovn_lb_provider.k8s.runtime.errors import KubeError
from ovn_lb_provider.k8s.runtime.kube import ENDPOINT_SLICE, EVENT, NAMESPACE, POD, SERVICE, key_of
from ovn_lb_provider.k8s.services.objects import SERVICE_NAME
from sandbox.kube_workloads import add_node, add_pod
from sandbox.waiting import wait_for
from tests.kube.multicluster.world import (
    A,
    B,
    C,
    becomes,
    export,
    export_headless,
    hub_key,
    imported_slices,
    reaches,
    sees,
)


def test_export_and_unexport(one, two, web):
    source = export_headless(one, web, A)
    export_headless(two, web, B)
    for member in one, two:
        sees(member, web, one=[A], two=[B])
        assert reaches(member, web, "Ready", "Exported")["status"] == "True"
        assert reaches(member, web, "Valid", "Valid")["status"] == "True"
        assert reaches(member, web, "Conflict", "NoConflicts")["status"] == "False"
    made = two.kube.get(api.SERVICE_IMPORT, web)
    assert (made["spec"]["type"], two.ips(web)) == ("Headless", [])
    assert {each["cluster"] for each in made["status"]["clusters"]} == {"one", "two"}

    one.kube.delete(api.SERVICE_EXPORT, web)
    sees(one, web, two=[B])
    assert one.kube.get(ENDPOINT_SLICE, web) == source
    two.kube.delete(api.SERVICE_EXPORT, web)
    sees(one, web)
    becomes(lambda: one.kube.get(api.SERVICE_IMPORT, web), None)


def test_real_pods_keep_their_families_conditions_and_port_names(one, two, web):
    ports = [{"name": "sql", "port": 5432, "targetPort": 6432, "appProtocol": "example.org/sql"}]
    add_node(one.kube, "node", [])
    one.add_service(
        web,
        clusterIP="None",
        selector={"app": "web"},
        ports=ports,
        ipFamilyPolicy="RequireDualStack",
    )
    add_pod(one.kube, f"{web}-0", "web", "node", [A, "fd01::11"])
    one.export(web)
    sees(two, web, one=[A, "fd01::11"])
    assert two.kube.get(api.SERVICE_IMPORT, web)["spec"]["ipFamilies"] == ["IPv4", "IPv6"]

    one.kube.delete(POD, f"{web}-0")
    ending = {"ready": False, "serving": True, "terminating": True}
    port = {"name": "sql", "protocol": "TCP", "port": 6432, "appProtocol": "example.org/sql"}
    becomes(
        lambda: [(s["endpoints"][0]["conditions"], s["ports"]) for s in imported_slices(two, web)],
        [(ending, [port])] * 2,
    )


def test_a_slice_relabelled_made_again_or_deleted(hub, one, two, web):
    def relabel(service):
        one.kube.patch(ENDPOINT_SLICE, web, {"metadata": {"labels": {SERVICE_NAME: service}}})

    first = export_headless(one, web, A)
    other = f"{web}-other"
    export_headless(one, other, C)
    for elsewhere in "not-exported", None:
        sees(two, web, one=[A])
        relabel(elsewhere)
        becomes(lambda: hub.get(api.SLICE_EXPORT, hub_key(one, first)), None)
        relabel("web")
    relabel("web-other")
    sees(two, other, one=[A, C])
    sees(two, web)

    one.kube.delete(ENDPOINT_SLICE, web)
    second = one.set_slice(web, [B])
    sees(two, web, one=[B])
    becomes(lambda: hub.get(api.SLICE_EXPORT, hub_key(one, first)), None)

    one.kube.patch(ENDPOINT_SLICE, web, {"metadata": {"finalizers": ["example.org/hold"]}})
    one.kube.delete(ENDPOINT_SLICE, web)
    becomes(lambda: hub.get(api.SLICE_EXPORT, hub_key(one, second)), None)
    sees(two, web)


def test_an_invalid_export_says_why_and_disturbs_nobody(one, two, web):
    export_headless(one, web, A)
    two.set_slice(web, [B])
    for key in web, f"{web}.example.org":
        two.export(key)
        assert reaches(two, key, "Valid", "NoService")["status"] == "False"
    assert reaches(two, web, "Ready", "Failed")["status"] == "False"
    two.add_service(web, type="ExternalName", externalName="example.org")
    assert "ExternalName" in reaches(two, web, "Valid", "InvalidServiceType")["message"]
    reaches(one, web, "Ready", "Exported")
    sees(two, web, one=[A])

    two.kube.delete(SERVICE, web)
    two.add_service(web, clusterIP="None")
    sees(one, web, one=[A], two=[B])
    two.kube.delete(SERVICE, web)
    sees(one, web, one=[A])


def test_a_mistyped_weight_keeps_the_last_one(hub, one, web):
    def weight():
        found = hub.get(api.EXPORTED_SERVICE, f"{one.home}/{api.hub_name(web)}")
        return found and found["spec"].get("weight")

    export_headless(one, web, A)
    one.weigh(web, 0)
    becomes(weight, 0)
    one.weigh(web, "1O")
    assert "'1O'" in reaches(one, web, "Valid", "InvalidWeight")["message"]
    assert weight() == 0


def test_the_older_export_wins_a_conflict_and_both_are_told(one, two, web):
    def ports():
        return [
            (p["name"], p["port"]) for p in one.kube.get(api.SERVICE_IMPORT, web)["spec"]["ports"]
        ]

    # The cluster that sorts last goes first, so that only age can explain the result.
    export_headless(two, web, B, ports=[{"name": "http", "port": 80}])
    sees(one, web, two=[B])
    export(one, web, A)
    for member in one, two:
        told = reaches(member, web, "Conflict", "TypeConflict")
        assert told["status"] == "True"
        assert "ClusterSetIP of one gives way to Headless of two" in told["message"]
    assert reaches(one, web, "Ready", "TypeConflict")["status"] == "False"
    reaches(two, web, "Ready", "Exported")
    sees(one, web, two=[B])

    one.kube.delete(SERVICE, web)
    rivals = [{"name": "http", "port": 8080}, {"name": "admin", "port": 81}]
    one.add_service(web, clusterIP="None", ports=rivals)
    for member in one, two:
        told = reaches(member, web, "Conflict", "PortConflict")
        assert "http 8080/TCP of one gives way to http 80/TCP of two" in told["message"]
    becomes(ports, [("http", 80), ("admin", 81)])

    two.kube.delete(api.SERVICE_EXPORT, web)
    reaches(one, web, "Conflict", "NoConflicts")
    becomes(ports, [("http", 8080), ("admin", 81)])


@pytest.mark.long
def test_an_export_that_lay_invalid_does_not_displace_a_working_one(one, two, web):
    two.export(web)
    reaches(two, web, "Valid", "NoService")
    time.sleep(1)  # Ages are whole seconds.
    export_headless(one, web, A)
    sees(two, web, one=[A])
    two.add_service(web)
    reaches(two, web, "Ready", "TypeConflict")
    sees(two, web, one=[A])


def test_too_many_ports_are_refused(one, web):
    ports = [{"name": f"p{number}", "port": number} for number in range(1, 102)]
    one.add_service(web, clusterIP="None", ports=ports)
    one.export(web)
    assert "at most 100" in reaches(one, web, "Ready", "Failed")["message"]


def test_a_hub_without_a_subnet_says_so(one, web):
    export(one, web, A)
    assert "subnet_id" in reaches(one, web, "Ready", "IPFamilyNotSupported")["message"]


def test_an_import_waits_for_its_namespace(one, two, web):
    key = f"late-{web}"
    namespace = {"metadata": {"name": key.partition("/")[0]}}
    one.kube.create(NAMESPACE, namespace)
    export_headless(one, key, A)
    sees(one, key, one=[A])
    assert two.kube.get(NAMESPACE, key_of(namespace)) is None
    two.kube.create(NAMESPACE, namespace)
    sees(two, key, one=[A])


def test_somebody_elses_import_is_left_alone(one, two, web):
    namespace, name = web.split("/")
    body = {"metadata": {"namespace": namespace, "name": name}}
    theirs = two.kube.create(api.SERVICE_IMPORT, body | {"spec": {"type": "Headless", "ports": []}})
    export_headless(one, web, A)
    wait_for(lambda: two.kube.list(EVENT, namespace, fields="reason=NotManaged"), "the Event")
    assert two.kube.get(api.SERVICE_IMPORT, web) == theirs
    two.kube.delete(api.SERVICE_IMPORT, web)
    sees(two, web, one=[A])


def test_what_is_tampered_with_is_put_back(hub, one, two, web):
    key, name = hub_key(one, export_headless(one, web, A)), api.hub_name(web)
    sees(two, web, one=[A])
    reaches(one, web, "Ready", "Exported")
    ports = [{"name": "x", "protocol": "UDP", "port": 1}]
    for kube, kind, where in [
        (hub, api.SLICE_EXPORT, key),
        (hub, api.EXPORTED_SERVICE, f"{one.home}/{name}"),
        (hub, api.SET_SERVICE, name),
        (two.kube, api.SERVICE_IMPORT, web),
    ]:

        def spec(kube=kube, kind=kind, where=where):
            return (kube.get(kind, where) or {}).get("spec", {}).get("ports")

        right = [{"name": "", "protocol": "TCP", "port": 80}]
        becomes(spec, right)
        kube.patch(kind, where, {"spec": {"ports": ports}})
        becomes(spec, right)
        kube.delete(kind, where)
        becomes(spec, right)
    sees(two, web, one=[A])
    two.kube.delete(ENDPOINT_SLICE, key_of(imported_slices(two, web)[0]))
    sees(two, web, one=[A])

    with pytest.raises(KubeError, match="cannot be changed"):
        hub.patch(api.SLICE_EXPORT, key, {"spec": {"sliceUID": "another"}})
    stray = {"namespace": one.home, "name": "one-stray"}
    spec = hub.get(api.SLICE_EXPORT, key)["spec"] | {"sliceUID": "stray"}
    hub.create(api.SLICE_EXPORT, {"metadata": stray, "spec": spec})
    becomes(lambda: [key_of(each) for each in hub.list(api.SLICE_EXPORT)], [key])


def test_an_object_linked_to_another_slice_is_neither_overwritten_nor_served(hub, one, two, web):
    one.add_service(web, clusterIP="None")
    key = hub_key(one, one.set_slice(web, [A]))
    one.set_slice(web, [B], suffix="-more")
    metadata = {"namespace": one.home, "name": key.split("/")[1], "labels": {api.HEADLESS: "true"}}
    spec = {
        "service": api.hub_name(web),
        "sliceUID": "another",
        "addressType": "IPv4",
        "ports": [],
        "endpoints": [{"addresses": [C], "conditions": {}}],
    }
    planted = hub.create(api.SLICE_EXPORT, {"metadata": metadata, "spec": spec})
    one.export(web)
    assert metadata["name"] in reaches(one, web, "Ready", "NameCollision")["message"]
    sees(two, web, one=[B])
    assert hub.get(api.SLICE_EXPORT, key) == planted

    hub.delete(api.SLICE_EXPORT, key)
    sees(two, web, one=[A, B])
    reaches(one, web, "Ready", "Exported")


def test_an_import_has_the_oldest_exports_policies_labels_and_annotations(one, two, web):
    def exports(member, **spec):
        member.kube.patch(api.SERVICE_EXPORT, web, {"spec": spec})

    def imported():
        found = two.kube.get(api.SERVICE_IMPORT, web)
        meta, spec = found["metadata"], found["spec"]
        listed = meta["labels"] | meta.get("annotations", {})
        policies = spec.get("internalTrafficPolicy"), spec.get("trafficDistribution")
        return *policies, {key: value for key, value in listed.items() if "/" not in key}

    export_headless(one, web, A, trafficDistribution="PreferClose")
    sees(two, web, one=[A])
    two.kube.patch(api.SERVICE_IMPORT, web, {"metadata": {"labels": {"local": "kept"}}})
    exports(one, exportedLabels={"tier": "a"}, exportedAnnotations={"note": "b"})
    becomes(imported, ("Cluster", "PreferClose", {"local": "kept", "tier": "a", "note": "b"}))
    export_headless(two, web, B, trafficDistribution="PreferClose")
    reaches(two, web, "Conflict", "LabelsConflict,AnnotationsConflict")

    exports(one, exportedLabels={"tier": "no label!"})
    becomes(imported, ("Cluster", "PreferClose", {"local": "kept"}))
    one.kube.patch(SERVICE, web, {"spec": {"internalTrafficPolicy": "Local"}})
    exports(one, exportedLabels=None, exportedAnnotations={"note": "c"})
    becomes(imported, ("Local", "PreferClose", {"local": "kept", "note": "c"}))
