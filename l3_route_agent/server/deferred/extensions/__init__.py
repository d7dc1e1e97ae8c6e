"""Neutron loads each file here as an API extension, by its name."""
