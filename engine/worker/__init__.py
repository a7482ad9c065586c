"""The background process that holds a run's lock and advances its job.

`lifecycle` starts the run up and reports how it ended, and `control` is the loop in between.
"""
