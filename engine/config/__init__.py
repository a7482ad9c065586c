"""Typed settings: the schema, its flat keys, and the files that hold them."""
