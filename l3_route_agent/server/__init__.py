"""What loads into neutron-server. All of it is optional."""
