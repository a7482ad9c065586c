"""The byte-level language model task."""
