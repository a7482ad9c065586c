"""The process that owns a sweep: it makes trials, judges them at rungs, and records it all."""
