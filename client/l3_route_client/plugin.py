"""What python-openstackclient asks of a plugin."""

import argparse
from typing import Any

from l3_route_client.api import Api

API_NAME = "router_routes"
API_VERSION_OPTION = "os_router_routes_api_version"
DEFAULT_API_VERSION = "2"
API_VERSIONS = {DEFAULT_API_VERSION: "l3_route_client.api.Api"}


def make_client(clients: Any) -> Api:
    return Api(clients.network)


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """The API has one version, so there is no option to add."""
    return parser
