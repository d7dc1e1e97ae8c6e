"""Renders Kolla's own templates with the files of etc/kolla. No root, no engine."""
