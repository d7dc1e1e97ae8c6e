"""Whatever passes with the stock classes must pass with ours."""

PASSED = "success"

# Tests that pass with stock and not with ours, each with its reason.
EXCEPTIONS = {}

# Parts of the names of the only tests that may fail with stock too.
_STOCK_MAY_FAIL = (
    "_qos",  # not every kernel has tc's police action
    "deleted_while_agent_sync",  # Neutron 29's queue brings the router back
)


def objections(stock, ours, exceptions):
    """Why the comparison fails, by test. A run maps its tests to their statuses."""
    found = {}
    for test in sorted(stock.keys() | ours.keys() | exceptions.keys()):
        if test not in stock or test not in ours:
            found[test] = "it did not run with both sets of classes"
        elif test in exceptions:
            if ours[test] == PASSED:
                found[test] = "it passes now: remove it from the exceptions"
        elif stock[test] == PASSED and ours[test] != PASSED:
            found[test] = "it passes with stock, and not with ours"
        elif stock[test] != PASSED and not any(p in test for p in _STOCK_MAY_FAIL):
            # Or a broken harness, failing every test twice, would pass.
            found[test] = "it does not pass with stock, so it compares nothing"
    return found
