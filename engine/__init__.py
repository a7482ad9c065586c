"""The engine: runs, data, devices and jobs. It works with no user interface."""
