"""The keys of a sweep's screen."""

from gputui.tui.keys import RUNS
from gputui.tui.keys.binding import key

OPEN = key("enter", "open_trial", "open", "open the selected trial")
STOP_TRIAL = key("s", "stop_trial", "stop", "stop the selected trial; asks first")
PROMOTE = key("u", "promote", "promote", "train the selected trial to its end")
FORK_BEST = key("f", "fork_best", "fork best", "start a new run from the best trial's best round")
PAUSE = key("p", "pause_sweep", "pause", "pause the sweep, or resume a paused or stopped one")
STOP = key("S", "stop_sweep", "stop all", "stop the sweep and all its trials; asks first")
NEXT_SETTING = key(
    "m,tab", "next_setting", "setting", "chart the objective against the next setting"
)
COMPARE = key("c", "compare_trials", "compare", "chart all trials on a screen of their own")

ON_SWEEP = (OPEN, STOP_TRIAL, PROMOTE, FORK_BEST, PAUSE, STOP, NEXT_SETTING, COMPARE, RUNS)
