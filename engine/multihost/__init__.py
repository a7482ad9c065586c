"""Several hosts in one run: who they are, how they meet, and the chief's line to each.

TensorFlow carries the gradients. All else goes over these lines, and so does the news that a
host has gone, on which TensorFlow would only hang or abort.
"""
