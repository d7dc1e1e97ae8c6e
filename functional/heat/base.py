"""The cloud that these tests share, and their base class."""

import functools

import testtools

from functional.heat.stacks import HeatCloud
from functional.sandbox.assertions import ConnectivityAssertions


@functools.cache
def heat():
    return HeatCloud()


class HeatTestCase(ConnectivityAssertions, testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.heat = heat()
        self.api, self.upstream = self.heat.api, self.heat.upstream
