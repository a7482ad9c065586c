"""What the list of runs shows: its rows, their order and marks, and their columns."""
