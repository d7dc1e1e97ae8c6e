"""The health of nexthops, failover, and the ports behind them."""
