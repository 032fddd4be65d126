"""The long trial under fire: very many stops, in many conversations at once."""
