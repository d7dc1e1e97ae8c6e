"""Tempest's router and floating IP API tests, against the stack with Keystone."""
