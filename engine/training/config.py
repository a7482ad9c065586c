"""Config sections."""

from gputui.engine.config.schema import Config
from gputui.engine.config.schema import DownpourConfig as DownpourConfig
from gputui.engine.config.schema import GateConfig as GateConfig
from gputui.engine.config.schema import ModelConfig as ModelConfig
from gputui.engine.config.schema import OptimizerConfig as OptimizerConfig
from gputui.engine.config.schema import SampleConfig as SampleConfig
from gputui.engine.config.schema import ScheduleConfig as ScheduleConfig
from gputui.engine.config.schema import TrainConfig as TrainConfig
from gputui.engine.config.schema import ValidConfig as ValidConfig

TrainingConfig = Config
