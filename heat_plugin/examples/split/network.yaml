heat_template_version: 2021-04-16
description: A site's network.

parameters:
  site:
    description: The name that this site's network, subnet, router and port all have.
    type: string

resources:
  network:
    type: OS::Neutron::Net
    properties:
      name: {get_param: site}
  subnet:
    type: OS::Neutron::Subnet
    properties:
      name: {get_param: site}
      network: {get_resource: network}
      cidr: 10.0.1.0/24
