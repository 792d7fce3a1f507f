"""The CNI plugin, which connects a pod to the Neutron port that its PodPort object names."""

NAME = "ovn-lb-cni"
