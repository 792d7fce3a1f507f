"""Makes Octavia and Neutron match a wanted load balancer. It reads no Kubernetes object."""
