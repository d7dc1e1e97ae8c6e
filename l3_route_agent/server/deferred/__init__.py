"""The service plugin ``deferred_floating_ips``."""
