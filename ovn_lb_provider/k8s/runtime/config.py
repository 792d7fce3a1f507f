"""The options that every part of the controller has."""

from oslo_config import cfg

from ovn_lb_provider.config_file import Sections
from ovn_lb_provider.k8s import NAMESPACE

Section = cfg.ConfigOpts.GroupAttr

HEALTH_PORT = 9797
SECTIONS: Sections = {
    "DEFAULT": [cfg.BoolOpt("debug", default=False, help="Log the controller's every step.")],
    "openstack": [
        cfg.StrOpt("cloud", help="An entry of clouds.yaml. Unset, the OS_* variables are used."),
        cfg.IntOpt("timeout", default=60, min=1, help="Seconds to wait for an answer."),
    ],
    "kubernetes": [
        cfg.StrOpt("kubeconfig", help="A kubeconfig file. Unset, the pod's account is used."),
        cfg.StrOpt("namespace", default=NAMESPACE, help="Where the replicas' Lease is."),
        cfg.IntOpt(
            "lease_duration",
            default=15,
            min=2,
            help="Seconds until a replica takes over from a leader that has died.",
        ),
        cfg.IntOpt(
            "watch_timeout",
            default=60,
            min=1,
            help="Seconds that a watch lasts. A stalled one is noticed a quarter later.",
        ),
    ],
    "health": [
        cfg.IPOpt("address", default="0.0.0.0", help="Where to listen. On IPv6 nodes, use ::."),
        cfg.PortOpt(
            "port", default=HEALTH_PORT, help="For /healthz, /readyz and /metrics. 0 is off."
        ),
    ],
}
