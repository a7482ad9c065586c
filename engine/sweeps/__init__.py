"""Sweeps: many runs of one command with different settings, of which the worse are stopped early.

Viewers and clients import the modules here. `driver/` is the process that owns a sweep.
"""
