"""Charts in braille dots. They are drawn with NumPy, as text, and know nothing of runs."""
