"""The command-line argument of a follower's process."""

import msgspec

from gputui.engine.multihost.messages import Hello


class FollowerArgs(msgspec.Struct, frozen=True):
    """Holds what a follower starts with. A live follower passes it to newer code on a restart."""

    hello: Hello
    wait: float
    """How many seconds to keep trying to connect to the chief."""
