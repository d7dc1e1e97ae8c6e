heat_template_version: 2021-04-16
description: A route through the VM. It needs router.yaml and port.yaml, but no interface.

parameters:
  site:
    description: The name that this site's network, subnet, router and port all have.
    type: string

resources:
  route:
    type: L3RouteAgent::StaticRoute
    properties:
      router: {get_param: site}
      destination: 10.200.0.0/16
      nexthop_port: {get_param: site}
