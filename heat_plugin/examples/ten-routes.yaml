heat_template_version: 2021-04-16
description: >
  Ten routes on one router, with Heat's own types only. It loses routes unless
  environment.yaml is in force.

parameters:
  nexthop:
    type: string
    default: 10.0.2.11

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
  back:
    type: OS::Neutron::Net
  back_subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: back}
      cidr: 10.0.2.0/24
  back_interface:
    type: OS::Neutron::RouterInterface
    properties:
      router: {get_resource: router}
      subnet: {get_resource: back_subnet}
  client:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: front}
      fixed_ips: [{subnet: {get_resource: front_subnet}}]
  appliance_1:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: back}
      fixed_ips: [{subnet: {get_resource: back_subnet}, ip_address: 10.0.2.11}]
  appliance_2:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: back}
      fixed_ips: [{subnet: {get_resource: back_subnet}, ip_address: 10.0.2.12}]

  route_0:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.0.0/24
      nexthop: {get_param: nexthop}
  route_1:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.1.0/24
      nexthop: {get_param: nexthop}
  route_2:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.2.0/24
      nexthop: {get_param: nexthop}
  route_3:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.3.0/24
      nexthop: {get_param: nexthop}
  route_4:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.4.0/24
      nexthop: {get_param: nexthop}
  route_5:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.5.0/24
      nexthop: {get_param: nexthop}
  route_6:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.6.0/24
      nexthop: {get_param: nexthop}
  route_7:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.7.0/24
      nexthop: {get_param: nexthop}
  route_8:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.8.0/24
      nexthop: {get_param: nexthop}
  route_9:
    type: OS::Neutron::ExtraRoute
    properties:
      router_id: {get_resource: router}
      destination: 10.200.9.0/24
      nexthop: {get_param: nexthop}
