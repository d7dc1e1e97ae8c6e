"""neutron-db-manage tells a script's branch by the word in its path."""
