"""Tests of one node, whose agent runs in the test's own process."""

from importlib import metadata

# Before any other import, it chooses between threads and eventlet for this release.
metadata.distribution("neutron").entry_points["neutron-l3-agent"].load()
