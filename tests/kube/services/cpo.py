"""Builds through the APIs what cloud-provider-openstack would, by the names in its source."""

from ovn_lb_provider.k8s.runtime.kube import SERVICE
from ovn_lb_provider.k8s.services import cpo


def serve(web, nodes, on=None, cluster="kubernetes", public=True, group=False, **fields):
    """Give a Service its load balancer, or a place `on` one. Returns that, and its address."""
    name, tenant, spec = (
        f"kube_service_{cluster}_{web.namespace}_{web.name}",
        web.site.tenant,
        web.get()["spec"],
    )
    lb = on or tenant.load_balancer(**{"name": name, "vip_subnet_id": web.site.net.v4.id, **fields})
    web.octavia.update_load_balancer(lb.id, tags=[*tenant.settle(lb).tags, name])
    for number, port in enumerate(spec["ports"]):
        members = [
            {"name": f"node-{each.name}", "address": each.v4, "protocol_port": port["nodePort"]}
            | {"subnet_id": web.site.pod_net.v4.id}
            for each in nodes
        ]
        tenant.settle(lb)
        listener = {
            "name": f"listener_{number}_{name}",
            "loadbalancer_id": lb.id,
            "protocol": "TCP",
            "protocol_port": port["port"],
            "tags": [name],
        }
        listener_id = web.octavia.create_listener(**listener).id
        tenant.settle(lb)
        made = web.octavia.create_pool(
            name=f"pool_{number}_{name}",
            protocol="TCP",
            lb_algorithm="SOURCE_IP_PORT",
            listener_id=listener_id,
        )
        tenant.settle(lb)
        web.octavia.put(f"lbaas/pools/{made.id}/members", json={"members": members})
    floating = next(web.neutron.ips(port_id=lb.vip_port_id), None)
    if public and not floating:
        text = f"Floating IP for Kubernetes external service {web.key} from cluster {cluster}"
        floating = tenant.floating_ip(lb.vip_port_id, description=text)
    if group:
        add_group(web, nodes)
    address = floating.floating_ip_address if floating else lb.vip_address
    mark(web, lb.id, address)
    return tenant.settle(lb), address


def add_group(web, nodes):
    made = web.neutron.create_security_group(name=f"lb-sg-{web.uid}-{web.namespace}-{web.name}")
    spec = web.get()["spec"]
    for source in spec.get("loadBalancerSourceRanges", ["0.0.0.0/0"]):
        ports = dict.fromkeys(["port_range_min", "port_range_max"], spec["ports"][0]["nodePort"])
        web.neutron.create_security_group_rule(
            security_group_id=made.id,
            direction="ingress",
            protocol="tcp",
            remote_ip_prefix=source,
            **ports,
        )
    for each in nodes:
        groups = web.neutron.get_port(each.port.id).security_group_ids
        web.neutron.update_port(each.port.id, security_group_ids=[*groups, made.id])


def mark(web, lb_id, address):
    annotations = {cpo.ID_ANNOTATION: lb_id, cpo.ADDRESS_ANNOTATION: address}
    metadata = {"finalizers": [cpo.FINALIZER], "annotations": annotations}
    web.kube.patch(SERVICE, web.key, {"metadata": metadata})
    status = {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "VIP"}]}}
    web.kube.patch(SERVICE, web.key, {"status": status}, "status")


def forget(web):
    """Take the finalizer off, as it would after deleting the load balancer."""
    web.kube.patch(SERVICE, web.key, {"metadata": {"finalizers": None}})
