"""Config sections."""

from gputui.engine.config.schema import TableConfig as TableConfig
