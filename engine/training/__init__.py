"""Training jobs. This is the only package that imports TensorFlow.

A job is a task, a mode and a gate. The loop, the gate and the schedules are plain Python.
"""
