"""The part of training that needs TensorFlow. One training step is in `step.py`."""
