"""What HA routers do beyond keepalived: handovers, fast failover, and its reports."""
