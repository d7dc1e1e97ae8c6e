---
# For /etc/kolla/globals.d, if you want the route API.

neutron_service_plugins: >-
  {{ service_plugins | selectattr('enabled') | list + [{'name': 'router_routes'}] }}

# A deploy migrates the database for the first list, and an upgrade for the second.
neutron_bootstrap_services: >-
  {{ neutron_subprojects | selectattr('enabled') | map(attribute='name') | list
     + ['l3-route-agent'] }}
neutron_rolling_upgrade_services: "{{ neutron_bootstrap_services }}"
