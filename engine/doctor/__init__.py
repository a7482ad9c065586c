"""`gputui doctor`: tests whether this machine can run gputui, and says how to fix what fails.

Every result is a `checks.Check`. The command calls `machine.examine` and `terminal.examine`, and
nothing else imports this package.

`machine` runs the `filesystem` and `driver` checks in this process. Anything that loads a GPU
library may hang or crash, so `probe_runner` starts `probe` as a child process for it. The child
runs the stages of `tensorflow_probe` or `kmeans_probe`, and reports each before it tries it.
"""
