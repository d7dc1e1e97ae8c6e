"""The service plugin ``auto_floating_ips``."""
