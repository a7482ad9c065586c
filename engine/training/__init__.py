"""Trains models by gradient descent.

`loop.TrainingJob` drives a task, which supplies batches, and a mode, which updates the weights.
Only the `tf` subpackage imports TensorFlow: the loop, gate, schedules and hooks are plain Python.
"""
