"""The command line and the dashboard. They reach runs through the client alone."""
