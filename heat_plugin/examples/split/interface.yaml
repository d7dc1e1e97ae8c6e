heat_template_version: 2021-04-16
description: The router's interface. It needs router.yaml and network.yaml.

parameters:
  site:
    description: The name that this site's network, subnet, router and port all have.
    type: string

resources:
  interface:
    type: OS::Neutron::RouterInterface
    properties:
      router: {get_param: site}
      subnet: {get_param: site}
