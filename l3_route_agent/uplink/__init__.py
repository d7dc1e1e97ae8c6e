"""Moves uplinks, and the host's addresses with them, for the gateway commands."""
