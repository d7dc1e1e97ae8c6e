"""Explains a namespace to an operator: what differs, and where a packet goes. Pure."""
