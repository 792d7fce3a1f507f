"""`ovn-lb-kube adopt` and `hand-back`: load balancers change controller, and keep their address."""
