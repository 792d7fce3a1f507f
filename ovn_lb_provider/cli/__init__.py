"""`ovn-lb`, the operator's command."""
