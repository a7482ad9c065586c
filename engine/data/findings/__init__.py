"""What `gputui check` says of prepared data: its sizes, and whatever in it looks like a mistake."""

from gputui.engine.config.schema import Config
from gputui.engine.data.bitext import Bitext
from gputui.engine.data.findings import corpus, frames, pairs, points
from gputui.engine.data.findings.report import Survey
from gputui.engine.data.frames import FrameSet
from gputui.engine.data.pointset import PointSet
from gputui.engine.data.texts import Texts
from gputui.engine.errors import explained

__all__ = ["Survey", "survey"]


def survey(config: Config, data: Texts | Bitext | FrameSet | PointSet, towers: int) -> Survey:
    """`data` must be in the cache. Large data is sampled, so time and memory are bounded."""
    found = Survey()
    for stored in data.stored:
        found.pass_on(stored.notices)
    with explained("cannot check the data"):
        if isinstance(data, Texts):
            corpus.examine(found, config, data, towers)
        elif isinstance(data, Bitext):
            pairs.examine(found, config, data, towers)
        elif isinstance(data, FrameSet):
            frames.examine(found, config, data, towers)
        else:
            points.examine(found, config, data, towers)
    found.lines.sort(key=lambda line: line[0] == "note")
    return found
