"""A run is a folder. These modules read and write its parts."""
