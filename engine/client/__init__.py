"""Start, list, follow and steer runs from asyncio. Importing this loads no TensorFlow.

run = await client.train(["my.txt"], devices=client.Request(towers=2))
async for event in run.follow():
    print(event)
"""

from gputui.engine.client.checking import Report, check
from gputui.engine.client.conversation import Conversation
from gputui.engine.client.editing import Edits
from gputui.engine.client.joining import Part, is_chief, join
from gputui.engine.client.orders import Reply
from gputui.engine.client.placing import Offer
from gputui.engine.client.run import Run, View, list_runs, open_run
from gputui.engine.client.starting import cards, cluster, gpus_ready, train
from gputui.engine.client.verifying import Finding
from gputui.engine.data.cache import OnProgress
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, NoAnswer
from gputui.engine.queries import Answer, Candidate
from gputui.engine.runs.history import History
from gputui.engine.runs.status import Status

__all__ = [
    "Answer",
    "Candidate",
    "Conversation",
    "Edits",
    "Finding",
    "GputuiError",
    "History",
    "InputError",
    "NoAnswer",
    "Offer",
    "OnProgress",
    "Part",
    "Reply",
    "Report",
    "Request",
    "Run",
    "Status",
    "View",
    "cards",
    "check",
    "cluster",
    "gpus_ready",
    "is_chief",
    "join",
    "list_runs",
    "open_run",
    "train",
]
