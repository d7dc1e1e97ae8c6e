"""The Alembic environment that neutron-db-manage runs as ``l3-route-agent``."""
