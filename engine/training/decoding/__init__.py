"""From a translation model to translations, and their scores."""
