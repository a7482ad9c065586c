"""Config sections."""

from gputui.engine.config.schema import Config

KMeansRunConfig = Config
