"""Where the agent meets Neutron: its queue, RPC, router classes and daemons."""
