"""The `[services]` section."""

from oslo_config import cfg

from ovn_lb_provider.k8s.lb.model import MAX_MEMBERS
from ovn_lb_provider.k8s.lb.option_checks import Id

MEMBERS = ("nodes", "pods")
IP_MODES = ("VIP", "Proxy")


OPTIONS = [
    cfg.ListOpt(
        "subnet_id",
        item_type=Id(),
        default=[],
        help="The subnet for VIPs, or one for each IP family. Setting it turns Services on.",
    ),
    cfg.Opt(
        "floating_network_id",
        type=Id(),
        help="The external network for floating IPs. Unset, Services get their VIP.",
    ),
    cfg.StrOpt(
        "members",
        default="nodes",
        choices=MEMBERS,
        help="Send traffic to node ports, or straight to pods that the VIP's router can reach.",
    ),
    cfg.StrOpt(
        "network_mode",
        default="routed",
        choices=("routed", "layer2"),
        help="Give Octavia the VIP's subnet for each member, or the subnet of the member's port.",
    ),
    cfg.StrOpt("provider", default="ovn", help="Octavia's provider. A change migrates Services."),
    cfg.BoolOpt(
        "classless", default=False, help="Also serve Services that have no loadBalancerClass."
    ),
    cfg.BoolOpt(
        "readdress",
        default=False,
        help="Give a Service that another controller has served a new address, with no adoption.",
    ),
    cfg.ListOpt(
        "classes",
        default=[],
        help="Choices of networks, which a Service names by the annotation class.",
    ),
    cfg.ListOpt(
        "cluster_ip_subnet_id",
        item_type=Id(),
        default=[],
        help="The subnets that hold the cluster IPs. Setting it makes each cluster IP a VIP.",
    ),
    cfg.BoolOpt(
        "manage_security_groups",
        default=False,
        help="Give members' ports a security group for each Service, which admits its clients.",
    ),
    cfg.BoolOpt(
        "health_monitors", default=False, help="Monitor members, unless a Service says no."
    ),
    cfg.BoolOpt(
        "drain",
        default=True,
        help="Keep terminating pods at weight 0. Turn it off if the provider ignores weights.",
    ),
    cfg.IntOpt(
        "max_members",
        default=MAX_MEMBERS,
        min=1,
        help="The most that the provider takes in a pool.",
    ),
    cfg.IntOpt("audit_interval", default=600, min=1, help="Seconds between checks for drift."),
    cfg.IntOpt("workers", default=8, min=1, max=64, help="Services that are worked on at once."),
]
