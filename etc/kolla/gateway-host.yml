---
# For the inventory's host_vars, on a node with gateway_uplinks = br-ex:NIC.

# Each deploy adds this port to br-ex, which fails for a NIC that is in our bridge.
# Our patch port is in br-ex already.
neutron_external_interface: gw-br-ex-up
