"""The dashboard's themes, one TOML file each, which `gputui.tui.theme` reads."""
