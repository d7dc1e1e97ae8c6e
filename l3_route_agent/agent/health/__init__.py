"""Whether routers that are programmed can carry traffic."""
