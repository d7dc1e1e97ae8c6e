heat_template_version: 2021-04-16
description: The router's gateway. It needs router.yaml.

parameters:
  router_id:
    type: string
  external_network:
    type: string
    default: public

resources:
  gateway:
    type: OS::Neutron::RouterGateway
    properties:
      router_id: {get_param: router_id}
      network: {get_param: external_network}
