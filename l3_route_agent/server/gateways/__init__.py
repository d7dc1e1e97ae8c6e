"""The ``router_gateways`` service plugin: several external gateways."""
