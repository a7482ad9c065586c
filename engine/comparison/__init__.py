"""Describes how runs compare, for the dashboard and for `gputui report`."""
