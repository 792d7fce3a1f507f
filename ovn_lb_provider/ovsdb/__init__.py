"""Connections to OVN's databases, and what is kept in them."""
