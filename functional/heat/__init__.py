"""The stack with real Keystone and Heat, and the tests of our Heat resources."""
