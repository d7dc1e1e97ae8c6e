"""The ``openstack router static route`` commands."""
