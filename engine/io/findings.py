"""What `gputui check` says of prepared data: its sizes, and whatever in it looks like a mistake."""

from gputui.engine.config.schema import Config
from gputui.engine.errors import wrap_os_errors
from gputui.engine.io.report import DataReport
from gputui.engine.tasks.frames import checks as frames
from gputui.engine.tasks.frames.data import FrameSet
from gputui.engine.tasks.kmeans import checks as points
from gputui.engine.tasks.kmeans.data import PointSet
from gputui.engine.tasks.lm import checks
from gputui.engine.tasks.lm.data import Texts
from gputui.engine.tasks.translation import checks as pairs
from gputui.engine.tasks.translation.data import Bitext

__all__ = ["DataReport", "survey"]


def survey(config: Config, data: Texts | Bitext | FrameSet | PointSet, towers: int) -> DataReport:
    """`data` must be in the cache. Large data is sampled, so time and memory are bounded."""
    found = DataReport()
    for stored in data.stored:
        found.add_notices(stored.notices)
    with wrap_os_errors("cannot check the data"):
        if isinstance(data, Texts):
            checks.check_data(found, config, data, towers)
        elif isinstance(data, Bitext):
            pairs.check_data(found, config, data, towers)
        elif isinstance(data, FrameSet):
            frames.check_data(found, config, data, towers)
        else:
            points.check_data(found, config, data, towers)
    found.lines.sort(key=lambda line: line[0] == "note")
    return found
