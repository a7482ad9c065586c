"""Lets several hosts train one run: who they are, how they meet, and how they talk.

The chief owns the run folder, and keeps one connection to each other host, or follower.
TensorFlow carries the gradients. Everything else goes over these connections, which also reveal
that a host is lost, where TensorFlow would only hang or abort.
"""
