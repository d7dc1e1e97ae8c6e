"""The stack with a real Keystone, and the tests that need its tokens."""
