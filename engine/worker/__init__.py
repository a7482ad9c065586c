"""The process that owns a run while it goes on."""
