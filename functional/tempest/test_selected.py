"""Hands the selected tests to the runner. `python -m functional.tempest` starts it."""

import unittest

import testtools

from functional.tempest.selection import EXCLUDED, MODULES


def load_tests(loader, _tests, _pattern):
    tests = list(testtools.iterate_tests(loader.loadTestsFromNames(MODULES)))
    for start in EXCLUDED:
        if not any(test.id().startswith(start) for test in tests):
            raise LookupError(f"{start} is excluded, but there is no such test")
    return unittest.TestSuite(
        test for test in tests if not test.id().startswith(tuple(EXCLUDED))
    )
