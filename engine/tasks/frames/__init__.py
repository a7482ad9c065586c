"""The frames task: classification and regression on arrays or tables.

A frame is one example: a row of features with its label. Frames may form sequences.
"""
