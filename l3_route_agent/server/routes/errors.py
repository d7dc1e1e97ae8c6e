"""What the API answers with, beyond neutron-lib's own errors."""

from neutron_lib import exceptions


class BadRoute(exceptions.BadRequest):
    message = "Bad router route: %(cause)s."


class RouteNotFound(exceptions.NotFound):
    message = "Router route %(route_id)s could not be found."


class TooManyRoutes(exceptions.Conflict):
    message = (
        "Router %(router_id)s would have %(count)d routes, counting those of its "
        "routes attribute. The most is %(limit)d."
    )
