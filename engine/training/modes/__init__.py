"""How towers work together."""
