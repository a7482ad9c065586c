"""The keys that act on a run, and those of the forms that they open."""

from dataclasses import replace

from gputui.tui.keys.binding import key

TOWERS = key("t", "towers", "towers", "move the run to other devices, or give one back", show=False)
EDIT = key("e", "edit", "edit", "edit the run's config, then reload or discard it", show=False)
ASK = key("a", "ask", "ask", "give the model a prompt or a sentence", show=False)
CHART = key("c", "chart", "chart", "chart any metric on a screen of its own", show=False)
AWAY = key("w", "away", "away", "show what happened while you were away", show=False)
REFIT = key(
    "d", "refit", "refit decay", "end the learning rate's decay at the run's limit", show=False
)
LOWER_K = key("minus", "lower_k", "lower k", "keep the next lower k of a range", show=False)
HIGHER_K = key(
    "plus,equals_sign", "higher_k", "higher k", "keep the next higher k of a range", show=False
)
PICK = key("enter", "pick", "pick", "keep the selected k", show=False)
ON_RUN = (LOWER_K, HIGHER_K, CHART, TOWERS, EDIT, REFIT, ASK, AWAY)
DECISION = key(
    "enter", "decision", "decision", "roll back to, fork or accept the selected round", show=False
)

ROLL_BACK = key("b", "roll_back", "roll back", "put the round's weights back, as the best")
RESTORE_LR = key(
    "l", "restore_lr", "with its lr", "roll back, and restore the round's learning rate"
)
ACCEPT = key("a", "accept", "accept anyway", "make a rejected round the best, and undo its halving")
FORK = key("f", "fork", "fork", "start a new run from the round")
ON_DECISION = (ROLL_BACK, RESTORE_LR, ACCEPT, FORK)

APPLY = key("r,enter", "apply", "reload", "apply the edits")
EDIT_AGAIN = key("e", "edit_again", "edit again", "go back to the editor")
DISCARD = key("d", "discard", "discard", "put the run's own settings back in the file")
ON_EDITS = (APPLY, EDIT_AGAIN, DISCARD)

COMPLETE = key(
    "tab",
    "complete",
    "complete",
    "complete a path or a key, or go to the next field",
    priority=True,
)
NEXT_FIELD = key("down", "next_field", "next", "go to the next field", show=False)
PREVIOUS_FIELD = key("up", "previous_field", "previous", "go to the field before", show=False)
MORE = key("right", "more", "more", "the next choice, or a tower more", show=False)
FEWER = key("left", "fewer", "fewer", "the choice before, or a tower fewer", show=False)
TICK = key("space", "tick", "tick", "use this device, or do not")
GO = key("enter", "go", "go", "do what the form is for")
ON_FORM = (GO, COMPLETE, NEXT_FIELD, PREVIOUS_FIELD, MORE, FEWER, TICK)

CHECK, START, MOVE, SEND = (replace(GO, description=w) for w in ("check", "start", "move", "ask"))
ARROWS = (replace(NEXT_FIELD, show=True), replace(MORE, description="choose", show=True))
