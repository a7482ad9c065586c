"""The part of training that needs TensorFlow."""
