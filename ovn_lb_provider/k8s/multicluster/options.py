"""The `[multicluster]` section."""

from oslo_config import cfg, types

from ovn_lb_provider.k8s.lb.option_checks import Id

LEASE_DURATION = 40

OPTIONS = [
    cfg.ListOpt(
        "role",
        item_type=types.String(choices=("member", "hub")),
        default=[],
        help="member, hub, or both. Setting it turns this part on.",
    ),
    cfg.StrOpt("cluster_id", help="The id under which the hub admitted this member."),
    cfg.StrOpt("hub_kubeconfig", help="A kubeconfig file with this member's credential."),
    cfg.StrOpt(
        "hub_namespace", help="This member's namespace on the hub. Unset, the one --admit prints."
    ),
    cfg.IntOpt(
        "member_lease_duration",
        default=LEASE_DURATION,
        min=2,
        max=3600,
        help="Seconds of silence after which this member's endpoints leave.",
    ),
    cfg.ListOpt(
        "subnet_id",
        item_type=Id(),
        default=[],
        help="The subnet for VIPs, or one for each IP family. Unset, those of [services].",
    ),
    cfg.StrOpt("provider", default="ovn", help="Octavia's provider."),
    cfg.BoolOpt(
        "manage_security_groups",
        default=False,
        help="Give pods' ports a security group for each Service, which admits its clients.",
    ),
    cfg.BoolOpt("health_monitors", default=False, help="Have Octavia monitor the pods."),
    cfg.BoolOpt(
        "drain",
        default=True,
        help="Keep what drains at weight 0. Turn it off if the provider ignores weights.",
    ),
    cfg.IntOpt("audit_interval", default=600, min=1, help="Seconds between checks for drift."),
    cfg.IntOpt("workers", default=4, min=1, max=64, help="Objects that are worked on at once."),
]
