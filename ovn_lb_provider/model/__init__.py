"""What a load balancer is, and which ones OVN can serve. No I/O."""
