"""The code that runs inside a user's Python, to watch and steer its training.

That Python has nothing of gputui installed, and may be as old as 3.9. So this package uses the
standard library and relative imports alone, and `site/sitecustomize.py` loads it under the name
`_gputui_agent`. It attaches to a framework only once the script has imported it, and an error in
it switches it off without harming the script.
"""
