"""`gputui doctor`: tests whether this machine can run gputui, and says how to fix what fails."""
