heat_template_version: 2021-04-16
description: A port for a VM. It needs network.yaml.

parameters:
  site:
    description: The name that this site's network, subnet, router and port all have.
    type: string

resources:
  port:
    type: OS::Neutron::Port
    properties:
      name: {get_param: site}
      network: {get_param: site}
