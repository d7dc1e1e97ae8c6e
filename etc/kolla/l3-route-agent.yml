---
# For /etc/kolla/globals.d. Each of these replaces a value in globals.yml.

# Beside the extensions that kolla-ansible enables.
neutron_l3_agent_extensions: >-
  {{ l3_agent_extensions | selectattr('enabled') | list + [{'name': 'l3_route_agent'}] }}

# Otherwise a restart of the container ends keepalived and radvd. With
# enable_neutron_agent_ha, it also deletes every router.
neutron_agents_wrappers: true

# Flows reach a gateway bridge through its socket there.
neutron_l3_agent_extra_volumes: >-
  {{ neutron_extra_volumes + ['/run/openvswitch:/run/openvswitch:shared'] }}
