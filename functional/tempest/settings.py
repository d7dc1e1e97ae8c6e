"""What tempest is told of the stack."""

import os

from functional.keystone import identity, service
from functional.sandbox import config, seal
from functional.sandbox.processes import LOGS

_FILE = config.ETC / "tempest.conf"
_ABSENT_SERVICES = ("cinder", "glance", "horizon", "nova", "swift")


def write(public_network_id, extensions):
    """Return the environment in which tempest finds its file."""
    settings = {
        "DEFAULT": {"log_file": LOGS / "tempest.log"},
        "oslo_concurrency": {"lock_path": seal.STATE / "tempest"},
        "auth": {
            "admin_username": identity.ADMIN.user,
            "admin_project_name": identity.ADMIN.project,
            "admin_password": service.PASSWORD,
            "admin_domain_name": "Default",
        },
        "identity": {"uri_v3": service.URL, "region": service.REGION},
        "service_available": dict.fromkeys(_ABSENT_SERVICES, False) | {"neutron": True},
        "enforce_scope": {"neutron": True},
        "network": {"public_network_id": public_network_id},
        "network-feature-enabled": {"api_extensions": ",".join(extensions)},
    }
    config.write_ini(_FILE, settings)
    return os.environ | {
        "TEMPEST_CONFIG_DIR": str(_FILE.parent),
        "TEMPEST_CONFIG": _FILE.name,
    }
