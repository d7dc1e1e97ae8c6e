"""Subclasses of Neutron's router classes, one for each kind of router."""
