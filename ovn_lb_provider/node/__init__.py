"""`ovn-lb-node`: runs the health checks that OVN cannot, from ports on this chassis."""
