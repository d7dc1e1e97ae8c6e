"""Builds the gateway bridges, for the agent and the command."""
