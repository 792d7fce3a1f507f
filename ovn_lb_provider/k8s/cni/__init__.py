"""The CNI plugin, which wires a pod to the port that its `podports` object names."""

NAME = "ovn-lb-cni"
