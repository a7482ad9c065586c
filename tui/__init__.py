"""The command line and the dashboard, which reach runs only through the engine's client."""
