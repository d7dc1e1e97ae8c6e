"""Keystone's users, projects and catalogue."""

import dataclasses

import openstack.connection
from keystoneauth1 import session
from keystoneauth1.identity import v3

from functional.keystone import service
from functional.sandbox import services

DEFAULT_DOMAIN = "default"


@dataclasses.dataclass(frozen=True)
class Login:
    """A user of the default domain, at work in the project of that name, if any."""

    user: str
    project: str | None = None

    def options(self):
        """By the names that configuration files and `openstack` give them."""
        options = {
            "auth_url": service.URL,
            "username": self.user,
            "password": service.PASSWORD,
            "user_domain_id": DEFAULT_DOMAIN,
        }
        scope = {"project_name": self.project, "project_domain_id": DEFAULT_DOMAIN}
        return options | scope if self.project else options

    def arguments(self, **overrides):
        """For `openstack`."""
        options = self.options() | overrides
        return [f"--os-{name.replace('_', '-')}={options[name]}" for name in options]

    def session(self, **scope):
        return session.Session(v3.Password(**self.options(), **scope), timeout=120)

    def connect(self):
        return openstack.connection.Connection(session=self.session())


ADMIN = Login(service.ADMIN, service.ADMIN)


class Identity:
    """`api` is openstacksdk's identity proxy, as the admin."""

    def __init__(self):
        self.api = ADMIN.connect().identity

    def project(self, name, project_id=None, domain_id=DEFAULT_DOMAIN):
        project = self.api.create_project(name=name, domain_id=domain_id)
        if project_id is None:
            return project
        # The API lets nobody choose an id.
        change = "UPDATE project SET id = %s WHERE id = %s"
        services.sql(change, project_id, project.id, database="keystone")
        return self.api.get_project(project_id)

    def user(self, name, project, role):
        user = self.api.create_user(
            name=name, password=service.PASSWORD, domain_id=DEFAULT_DOMAIN
        )
        (found,) = self.api.roles(name=role)
        self.api.assign_project_role_to_user(project, user, found)
        return Login(name, project.name)

    def publish(self, service_type, url):
        entry = self.api.create_service(name=service_type, type=service_type)
        self.api.create_endpoint(
            service_id=entry.id, interface="public", url=url, region_id=service.REGION
        )
