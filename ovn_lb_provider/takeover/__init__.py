"""The stored format of ovn-octavia-provider, in and out. Nothing else knows it."""
