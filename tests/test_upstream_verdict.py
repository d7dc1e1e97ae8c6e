"""The comparison of Neutron's own tests objects to what it should."""

import testtools

from functional.upstream.verdict import objections

LISTED = {"test_a": "it reads iptables text"}


class VerdictTest(testtools.TestCase):
    def assertObjects(self, words, stock, ours, exceptions=None, test="test_a"):
        found = objections({test: stock}, {test: ours}, exceptions or {})
        self.assertIn(words, found.get(test, ""))

    def test_passing_twice_is_accepted(self):
        run = {"test_a": "success"}
        self.assertEqual({}, objections(run, run, {}))

    def test_failing_or_skipping_with_ours_alone_is_refused(self):
        self.assertObjects("not with ours", "success", "fail")
        self.assertObjects("not with ours", "success", "skip")
        self.assertObjects("not with ours", "success", "fail", test="test_fip_qos")

    def test_listed_exception_is_accepted_only_while_it_fails(self):
        stock, ours = {"test_a": "success"}, {"test_a": "fail"}
        self.assertEqual({}, objections(stock, ours, LISTED))
        self.assertObjects("passes now", "success", "success", LISTED)

    def test_exception_for_no_test_is_refused(self):
        self.assertIn("did not run", objections({}, {}, LISTED)["test_a"])

    def test_only_known_tests_may_fail_with_stock(self):
        run = {"test_fip_qos": "fail"}
        self.assertEqual({}, objections(run, run, {}))
        self.assertObjects("compares nothing", "fail", "fail")
