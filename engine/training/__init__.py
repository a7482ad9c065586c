"""Training jobs. This is the only package that imports TensorFlow.

A job is a task, a mode and a gate. The gate, the schedules and the meter are plain Python.
"""
