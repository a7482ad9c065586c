"""Settings: how keys are declared and checked, and the TOML files that hold them."""
