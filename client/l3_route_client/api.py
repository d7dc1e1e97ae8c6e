"""Calls to the service plugins' APIs, through openstacksdk's network proxy."""

import http
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from openstack import exceptions as sdk_exceptions
from osc_lib import exceptions

Item = dict[str, Any]


class Api:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.routers = Collection(self, "router", "deferred_floating_ips")
        self.networks = Collection(self, "network", "auto_floating_ips")
        self.routes = Collection(self, "router_route", "router_routes")
        self.auto_floating_ips = Collection(
            self, "auto_floating_ip", "auto_floating_ips"
        )

    def id_of(self, kind: str, name_or_id: str) -> str:
        """Of a network, port, router or subnet."""
        find = getattr(self.network, f"find_{kind}")
        return str(find(name_or_id, ignore_missing=False).id)

    def route_id(self, name_or_id: str) -> str:
        try:
            return str(uuid.UUID(name_or_id))
        except ValueError:
            named = self.routes.search({"name": name_or_id}) if name_or_id else ()
        ids = [route["id"] for route in named if route["name"] == name_or_id]
        if len(ids) != 1:
            raise exceptions.CommandError(
                f"{len(ids) or 'No'} routes are named {name_or_id!r}. "
                "'router static route list' shows their ids."
            )
        return str(ids[0])

    def has(self, plugin: str) -> bool:
        alias = plugin.replace("_", "-")
        return any(each.alias == alias for each in self.network.extensions())

    def require(self, plugin: str) -> None:
        if not self.has(plugin):
            raise exceptions.CommandError(
                f"This cloud's Neutron server does not run the {plugin} plugin."
            )


class Collection:
    """``plugin`` is the one that our requests to it need."""

    def __init__(self, api: Api, name: str, plugin: str) -> None:
        self._api, self._name, self._plugin = api, name, plugin
        self._path = f"/{name.replace('_', '-')}s"

    def create(self, values: Item) -> Item:
        return self._one("POST", self._path, json={self._name: values})

    def show(self, item_id: str) -> Item:
        return self._one("GET", f"{self._path}/{item_id}")

    def update(self, item_id: str, values: Item) -> Item:
        return self._one("PUT", f"{self._path}/{item_id}", json={self._name: values})

    def act(self, item_id: str, action: str, values: Item) -> None:
        self._request("PUT", f"{self._path}/{item_id}/{action}", json=values)

    def delete(self, item_id: str) -> None:
        self._request("DELETE", f"{self._path}/{item_id}")

    def search(self, filters: Mapping[str, object]) -> Iterator[Item]:
        """All pages, for a server that limits their size."""
        parameters = dict(filters)
        while True:
            body = self._request("GET", self._path, params=parameters).json()
            page, links = body[f"{self._name}s"], body.get(f"{self._name}s_links", [])
            yield from page
            if not page or all(link["rel"] != "next" for link in links):
                return
            parameters["marker"] = page[-1]["id"]

    def _one(self, method: str, path: str, **options: Any) -> Item:
        return dict(self._request(method, path, **options).json()[self._name])

    def _request(self, method: str, path: str, **options: Any) -> Any:
        response = self._api.network.request(path, method, **options)
        if response.status_code >= http.HTTPStatus.BAD_REQUEST:
            self._api.require(self._plugin)
        sdk_exceptions.raise_from_response(response)
        return response
