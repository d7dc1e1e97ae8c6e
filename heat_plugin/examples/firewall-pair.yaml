heat_template_version: 2021-04-16
description: >
  A prefix that is reached through one firewall, and through another if that one stops
  answering. Boot the firewalls on their ports, before or after the routes exist.

parameters:
  destination:
    type: string
    default: 10.200.0.0/16
  first_distance:
    description: Above 10, the first firewall is the backup.
    type: number
    default: 1
  first_enabled:
    description: Turn it off to service the first firewall.
    type: boolean
    default: true

resources:
  router:
    type: OS::Neutron::Router
  front:
    type: OS::Neutron::Net
  front_subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: front}
      cidr: 10.0.1.0/24
  front_interface:
    type: OS::Neutron::RouterInterface
    properties:
      router: {get_resource: router}
      subnet: {get_resource: front_subnet}
  transit:
    type: OS::Neutron::Net
  transit_subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: transit}
      cidr: 10.0.2.0/24
  transit_interface:
    type: OS::Neutron::RouterInterface
    properties:
      router: {get_resource: router}
      subnet: {get_resource: transit_subnet}
  client:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: front}
      fixed_ips: [{subnet: {get_resource: front_subnet}}]
  firewall_1:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: transit}
      fixed_ips: [{subnet: {get_resource: transit_subnet}}]
      # It forwards for other addresses than its own.
      port_security_enabled: false
  firewall_2:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: transit}
      fixed_ips: [{subnet: {get_resource: transit_subnet}}]
      # It forwards for other addresses than its own.
      port_security_enabled: false

  route_1:
    type: L3RouteAgent::StaticRoute
    properties:
      router: {get_resource: router}
      destination: {get_param: destination}
      nexthop_port: {get_resource: firewall_1}
      distance: {get_param: first_distance}
      admin_state_up: {get_param: first_enabled}
      health_check: {type: icmp}
  route_2:
    type: L3RouteAgent::StaticRoute
    properties:
      router: {get_resource: router}
      destination: {get_param: destination}
      nexthop_port: {get_resource: firewall_2}
      distance: 10
      health_check: {type: icmp}

outputs:
  statuses:
    value: [{get_attr: [route_1, status]}, {get_attr: [route_2, status]}]
