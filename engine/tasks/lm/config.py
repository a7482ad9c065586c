"""Config sections."""

from gputui.engine.config.schema import Config

LMConfig = Config
