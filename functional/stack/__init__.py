"""Tests through a real Neutron server, with real packets."""
