"""What the server, the commands, the metrics and the log are told."""
