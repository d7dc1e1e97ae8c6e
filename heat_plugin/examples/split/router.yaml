heat_template_version: 2021-04-16
description: A site's router.

parameters:
  site:
    description: The name that this site's network, subnet, router and port all have.
    type: string

resources:
  router:
    type: OS::Neutron::Router
    properties:
      name: {get_param: site}
