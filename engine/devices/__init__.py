"""Finds this host's GPUs, assigns them to runs, and measures their use.

`choice` turns a user's request into devices, and `claims` takes them or queues for them.
`compatibility` knows which cards cannot work with the `installation`. `nvml` is the only module
that talks to the driver. Nothing here creates a CUDA context.
"""
