"""From a model and the topology to OVN's rows and Octavia's statuses. No I/O."""
