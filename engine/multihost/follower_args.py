"""What a follower's process is told as it starts."""

import msgspec

from gputui.engine.multihost.messages import Hello


class Ticket(msgspec.Struct, frozen=True):
    hello: Hello
    wait: float
    """Seconds to try calling the chief."""
