"""Start, list, follow and steer runs from asyncio. Importing this loads no TensorFlow.

run = await client.train(["my.txt"], devices=client.Request(towers=2))
async for event in run.follow():
    print(event)
"""

from gputui.engine.client.batch import Removal, plan_removal
from gputui.engine.client.commands import Reply
from gputui.engine.client.config_edits import Edits
from gputui.engine.client.conversation import Conversation
from gputui.engine.client.dry_run import Report, check
from gputui.engine.client.entry_points import cluster, run_command, train
from gputui.engine.client.follower import Part, is_chief, join
from gputui.engine.client.new_runs import cards, gpus_ready, start
from gputui.engine.client.placement import Offer
from gputui.engine.client.put_back import PutBack, resume_all
from gputui.engine.client.queue_report import Holder, QueueReport, Waiter, queue
from gputui.engine.client.reports import report
from gputui.engine.client.run import Run, View, list_runs, open_run
from gputui.engine.client.selection import is_pattern, runs_of, select
from gputui.engine.client.sweep import Sweep, list_sweeps, open_any, open_sweep, sweep
from gputui.engine.client.verification import Finding
from gputui.engine.devices.choice import Request
from gputui.engine.errors import GputuiError, InputError, NoAnswer
from gputui.engine.io.cache import OnProgress
from gputui.engine.queries import Answer, Candidate
from gputui.engine.runs.history import History
from gputui.engine.runs.status import Status
from gputui.engine.sweeps.records import SweepStatus, Trial

__all__ = [
    "Answer",
    "Candidate",
    "Conversation",
    "Edits",
    "Finding",
    "GputuiError",
    "History",
    "Holder",
    "InputError",
    "NoAnswer",
    "Offer",
    "OnProgress",
    "Part",
    "PutBack",
    "QueueReport",
    "Removal",
    "Reply",
    "Report",
    "Request",
    "Run",
    "Status",
    "Sweep",
    "SweepStatus",
    "Trial",
    "View",
    "Waiter",
    "cards",
    "check",
    "cluster",
    "gpus_ready",
    "is_chief",
    "is_pattern",
    "join",
    "list_runs",
    "list_sweeps",
    "open_any",
    "open_run",
    "open_sweep",
    "plan_removal",
    "queue",
    "report",
    "resume_all",
    "run_command",
    "runs_of",
    "select",
    "start",
    "sweep",
    "train",
]
