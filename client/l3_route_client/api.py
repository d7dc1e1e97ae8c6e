"""Calls to /v2.0/router-routes, through openstacksdk's network proxy."""

import http
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions

Route = dict[str, Any]

_EXTENSION = "router-routes"
_PATH = "/router-routes"


class RouteApi:
    def __init__(self, network: Any) -> None:
        self._network = network

    def router_id(self, name_or_id: str) -> str:
        return str(self._network.find_router(name_or_id, ignore_missing=False).id)

    def port_id(self, name_or_id: str) -> str:
        return str(self._network.find_port(name_or_id, ignore_missing=False).id)

    def create(self, values: Route) -> Route:
        return self._one("POST", _PATH, json={"router_route": values})

    def show(self, route_id: str) -> Route:
        return self._one("GET", _path_of(route_id))

    def update(self, route_id: str, values: Route) -> Route:
        return self._one("PUT", _path_of(route_id), json={"router_route": values})

    def delete(self, route_id: str) -> None:
        self._request("DELETE", _path_of(route_id))

    def search(self, filters: Mapping[str, object]) -> Iterator[Route]:
        """All pages, for a server that limits their size."""
        parameters = dict(filters)
        while True:
            body = self._request("GET", _PATH, params=parameters).json()
            page, links = body["router_routes"], body.get("router_routes_links", [])
            yield from page
            if not page or all(link["rel"] != "next" for link in links):
                return
            parameters["marker"] = page[-1]["id"]

    def _one(self, method: str, path: str, **options: Any) -> Route:
        return dict(self._request(method, path, **options).json()["router_route"])

    def _request(self, method: str, path: str, **options: Any) -> Any:
        response = self._network.request(path, method, **options)
        if response.status_code == http.HTTPStatus.NOT_FOUND and not self._is_served():
            raise exceptions.CommandError(
                "This cloud has no route API: its Neutron server does not run the "
                "router_routes plugin."
            )
        sdk_exceptions.raise_from_response(response)
        return response

    def _is_served(self) -> bool:
        return any(each.alias == _EXTENSION for each in self._network.extensions())


def _path_of(route_id: str) -> str:
    try:
        return f"{_PATH}/{uuid.UUID(route_id)}"
    except ValueError:
        raise exceptions.CommandError(
            f"{route_id!r} is not a route's id. Routes have no names; "
            "'router static route list' shows their ids."
        ) from None
