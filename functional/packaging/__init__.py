"""Run by tools/test-packaging, once for each way of installing."""
