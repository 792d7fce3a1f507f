"""Neutron and Octavia. Their libraries' errors and data types stop here."""
