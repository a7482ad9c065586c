"""Config sections."""

from gputui.engine.config.schema import ClusterConfig as ClusterConfig
