"""The .kedi language: source is read, parsed and checked as a whole, and only then run."""
