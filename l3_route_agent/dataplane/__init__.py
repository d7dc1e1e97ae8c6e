"""The privileged side: everything that reads or writes a namespace."""
