"""The frames task: classification and regression on arrays or tables."""
