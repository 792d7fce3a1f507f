"""A load balancer for each Kubernetes Service."""
