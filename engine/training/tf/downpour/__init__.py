"""Downpour: asynchronous learners that send their gradients to one master."""
