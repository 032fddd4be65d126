"""Times kedi-actors against its peers. docs/benchmarks.md has the method."""
