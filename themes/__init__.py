"""The dashboard's themes, one TOML file each. `gputui.tui.theme` reads them."""
