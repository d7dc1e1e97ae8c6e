heat_template_version: 2021-04-16
description: The VM's floating IP. It needs port.yaml, but no router.

parameters:
  port_id:
    type: string
  external_network:
    type: string
    default: public

resources:
  floating_ip:
    type: OS::Neutron::FloatingIP
    properties:
      floating_network: {get_param: external_network}
  association:
    type: OS::Neutron::FloatingIPAssociation
    properties:
      floatingip_id: {get_resource: floating_ip}
      port_id: {get_param: port_id}
