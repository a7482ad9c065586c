"""What the full-screen charts show, and where the user is looking. `plot/` draws it."""
