"""Keeps the gateway bridges and their flows while the agent runs."""
