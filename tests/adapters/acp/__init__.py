"""ACPAdapter, against an agent built on the SDK."""
