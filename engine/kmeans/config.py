"""Config sections."""

from gputui.engine.config.schema import KMeansConfig as KMeansConfig
