"""Observers, their sinks, and tracing. All of it takes plain values, and none can affect a run."""
