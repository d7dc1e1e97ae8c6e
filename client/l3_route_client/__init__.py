"""``openstack`` commands for the service plugins of l3-route-agent."""
