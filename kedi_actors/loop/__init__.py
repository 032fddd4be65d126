"""The parts of a run's loop that know nothing of tasks or attempts."""
