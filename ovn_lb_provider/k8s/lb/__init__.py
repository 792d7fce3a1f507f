"""Keeps Octavia and Neutron as a wanted load balancer says. It knows nothing of Kubernetes."""
