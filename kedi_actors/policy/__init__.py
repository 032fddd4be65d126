"""The rules: profiles, their graph, limits and budgets. No I/O and no Trio."""
