"""Neutron's own legacy-router functional tests, with stock classes and with ours."""
