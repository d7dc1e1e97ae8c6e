"""The service plugin ``router_routes``."""
