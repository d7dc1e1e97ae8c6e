"""The service plugin that neutron-server loads as ``router_routes``."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from neutron.api import extensions as neutron_extensions
from neutron.quota import resource_registry
from neutron_lib import rpc
from neutron_lib.db import utils as db_utils
from neutron_lib.services import base
from oslo_db import exception as db_exceptions
from sqlalchemy import exc as sql_exceptions

from l3_route_agent.model import route_api
from l3_route_agent.server.routes import (
    api_definition,
    errors,
    events,
    extensions,
    reading,
    reports,
    sync,
    writing,
)
from l3_route_agent.server.routes.api_definition import COLLECTION_NAME, RESOURCE_NAME
from l3_route_agent.server.routes.models import StaticRoute
from l3_route_agent.server.routes.reading import Route


class RouterRoutesPlugin(base.ServicePluginBase):
    """Neutron finds these methods, and passes their arguments, by name."""

    supported_extension_aliases = (api_definition.ALIAS,)
    __native_bulk_support = True
    __native_pagination_support = True
    __native_sorting_support = True
    __filter_validation_support = True

    @resource_registry.tracked_resources(router_route=StaticRoute)
    def __init__(self) -> None:
        super().__init__()
        neutron_extensions.append_api_extensions_path(list(extensions.__path__))
        events.subscribe()
        sync.install()

    @classmethod
    def get_plugin_type(cls) -> str:
        return api_definition.ALIAS

    def get_plugin_description(self) -> str:
        return api_definition.DESCRIPTION

    def start_rpc_listeners(self) -> Any:
        self._connection = rpc.Connection()
        self._connection.create_consumer(
            route_api.STATUS_TOPIC, [reports.StatusEndpoint()], fanout=False
        )
        return self._connection.consume_in_threads()

    def create_router_route(self, context: Any, router_route: Route) -> Route:
        bulk = {COLLECTION_NAME: [router_route]}
        return self.create_router_route_bulk(context, bulk)[0]

    def create_router_route_bulk(
        self, context: Any, router_routes: Mapping[str, Sequence[Route]]
    ) -> list[Route]:
        requests = [each[RESOURCE_NAME] for each in router_routes[COLLECTION_NAME]]
        with _unstorable_text_refused():
            created = writing.create(context, requests)
        events.notify(context, {route["router_id"] for route in created})
        return [_limited(route) for route in created]

    def get_router_route(
        self, context: Any, id: str, fields: Sequence[str] | None = None
    ) -> Route:
        return _limited(reading.show(context, id), fields)

    def get_router_routes(
        self,
        context: Any,
        filters: Mapping[str, Sequence[object]] | None = None,
        fields: Sequence[str] | None = None,
        sorts: Sequence[reading.Sort] | None = None,
        limit: int | None = None,
        marker: str | None = None,
        page_reverse: bool = False,
    ) -> list[Route]:
        found = reading.search(
            context, filters or {}, sorts or (), limit, marker, page_reverse
        )
        return [_limited(route, fields) for route in found]

    def update_router_route(self, context: Any, id: str, router_route: Route) -> Route:
        request, if_match = router_route[RESOURCE_NAME], _take_if_match(context)
        with _unstorable_text_refused():
            route = writing.update(context, id, request, if_match)
        events.notify(context, [route["router_id"]])
        return _limited(route)

    def delete_router_route(self, context: Any, id: str) -> None:
        events.notify(context, [writing.delete(context, id, _take_if_match(context))])


def _limited(route: Route, fields: Sequence[str] | None = None) -> Route:
    limited: Route = db_utils.resource_fields(route, fields)
    return limited


def _take_if_match(context: Any) -> int | None:
    """Neutron's own check is skipped on a retry, and when nothing changes."""
    constraint = context.get_transaction_constraint()
    context.clear_transaction_constraint()
    return int(constraint.if_revision_match) if constraint else None


@contextlib.contextmanager
def _unstorable_text_refused() -> Iterator[None]:
    """Neutron's usual MySQL character set has no emoji, for one."""
    cause = "the name or description has a character that the database cannot store"
    try:
        yield
    except db_exceptions.DBInvalidUnicodeParameter as error:
        raise errors.BadRoute(cause=cause) from error
    except db_exceptions.DBError as error:
        # oslo.db has no class of its own for MySQL's answer.
        if not isinstance(error.inner_exception, sql_exceptions.DataError):
            raise
        raise errors.BadRoute(cause=cause) from error
