"""Runs Neutron routers by reconciling them against the kernel."""
