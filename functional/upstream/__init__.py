"""Neutron's own router functional tests, with stock classes and with ours."""
