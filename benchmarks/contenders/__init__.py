"""One file to a contender. Only a contender's own process imports it."""
