"""Passes over a namespace: when they run, and what they write."""
