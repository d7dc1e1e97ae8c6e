"""What loads into neutron-l3-agent."""
