"""A guest that systemd boots, and boots again."""
