"""The config keys of a run on several hosts."""

from typing import Annotated

from gputui.engine.config.schema import Section, restart


class ClusterConfig(Section, frozen=True):
    """The `cluster` keys: the time limits of a run on several hosts."""

    timeout: Annotated[
        float, restart("seconds of silence after which a host is lost", ge=2, le=3600)
    ] = 30.0
    wait: Annotated[float, restart("seconds for all hosts to turn up", ge=1, le=86_400)] = 300.0
