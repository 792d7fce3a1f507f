"""An Octavia provider driver for OVN that derives its rows from a model."""
