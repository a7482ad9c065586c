"""Config sections."""

from gputui.engine.config.schema import BeamConfig as BeamConfig
from gputui.engine.config.schema import Config
from gputui.engine.config.schema import VocabConfig as VocabConfig

TranslationConfig = Config
