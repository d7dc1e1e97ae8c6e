"""Loaded by the sandbox's API server, so that tests can act as any user.

Without Keystone, Neutron takes every caller for an admin. This believes the headers
that Keystone's middleware would have set, when a request has them.
"""

from neutron import auth


def filter_factory(_settings):
    def wrap(application):
        as_user = auth.NeutronKeystoneContext(application)

        def dispatch(environment, start_response):
            chosen = as_user if "HTTP_X_USER_ID" in environment else application
            return chosen(environment, start_response)

        return dispatch

    return wrap
