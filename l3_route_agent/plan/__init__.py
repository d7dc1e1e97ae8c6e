"""Desired and observed state in, changes out. No I/O."""
