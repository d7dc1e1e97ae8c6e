# For Heat's environment_dir, or for one stack: openstack stack create -e environment.yaml
resource_registry:
  # Adds and removes its own route, and leaves the router's others alone.
  OS::Neutron::ExtraRoute: L3RouteAgent::ExtraRoute
  # With deferred_floating_ips, deleting these makes their floating IPs wait.
  OS::Neutron::Router: L3RouteAgent::Router
  OS::Neutron::RouterGateway: L3RouteAgent::RouterGateway
  OS::Neutron::RouterInterface: L3RouteAgent::RouterInterface
