"""A sealed network node, shared by the demo, the tests and the benchmarks."""
