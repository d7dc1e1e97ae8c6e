"""What the bearer of each kind of token may do to routes, over HTTP."""

import datetime

from keystoneauth1 import session
from keystoneauth1.identity import v3

from functional.keystone import base, service
from functional.keystone.base import Bearer, caller
from functional.keystone.identity import Login
from functional.sandbox.waiting import wait_until
from functional.stack.route_api import ROUTES, Caller, ids

ALLOWED = (200, True, 200, 201, 200, 204)
UNAUTHORIZED = (401, False, 401, 401, 401, 401)
# Enough for a busy machine to issue the token and to use it once.
SHORT_LIFE = datetime.timedelta(seconds=8)


class TokenTest(base.KeystoneTestCase):
    def outcomes(self, user):
        """Of list, with whether it has a member's route; show, create, set, delete."""
        route = self.route()
        listing = user.send("GET", ROUTES)
        return (
            listing.status_code,
            route["id"] in listing.text,
            user.send("GET", f"{ROUTES}/{route['id']}").status_code,
            user.try_create(**self.values()).status_code,
            user.try_update(route, weight=2).status_code,
            user.try_delete(route).status_code,
        )

    def test_an_admin_and_a_member_may_do_everything(self):
        self.assertEqual(ALLOWED, self.outcomes(self.admin))
        self.assertEqual(ALLOWED, self.outcomes(self.member))

    def test_a_reader_may_only_look(self):
        outcomes = self.outcomes(caller(self.site.reader))
        self.assertEqual((200, True, 200, 403, 403, 403), outcomes)

    def test_another_project_sees_only_its_own(self):
        stranger = caller(self.site.stranger)
        self.assertEqual((200, False, 404, 404, 404, 404), self.outcomes(stranger))
        its_own = self.route_of(self.site.other_project)
        self.assertEqual([its_own["id"]], ids(stranger.list()))
        self.assertEqual([], stranger.list(project_id=self.site.stack.project.id))

    def test_a_token_without_a_project_reaches_no_route(self):
        unscoped = caller(Login(self.site.member.user))
        self.assertEqual((200, False, 404, 400, 404, 404), self.outcomes(unscoped))

    def test_a_claim_or_a_made_up_token_is_refused(self):
        claimant = Caller(self.site.stack.project.id, "admin")
        self.assertEqual(UNAUTHORIZED, self.outcomes(claimant))
        self.assertEqual(UNAUTHORIZED, self.outcomes(Bearer("made-up")))

    def test_a_token_stops_working_when_it_expires(self):
        member = self.short_lived_member()
        self.assertEqual([], member.list())
        wait_until(lambda: not member.send("GET", ROUTES).ok, "the token to expire")
        self.assertEqual(UNAUTHORIZED, self.outcomes(member))

    def short_lived_member(self):
        """A token ends with the application credential that it was issued for."""
        connection = self.site.member.connect()
        user_id = connection.current_user_id
        end = datetime.datetime.now(datetime.UTC) + SHORT_LIFE
        credential = connection.identity.create_application_credential(
            user_id, "short-lived", expires_at=f"{end:%Y-%m-%dT%H:%M:%S.%f}"
        )
        proof = v3.ApplicationCredential(
            service.URL,
            application_credential_id=credential.id,
            application_credential_secret=credential.secret,
        )
        return Bearer(session.Session(proof, timeout=120).get_token())
