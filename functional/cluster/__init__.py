"""Several nodes under one real server: HA and distributed routers."""
