"""Child processes: talking to one, and ending it together with its descendants."""
