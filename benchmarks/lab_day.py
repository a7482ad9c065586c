"""Simulates days of a lab's arrivals on 8 cards, under the earlier queue and the shared one.

    python benchmarks/lab_day.py [--days 20] [--loads 0.5 0.8]

Nothing is trained and no card is used. The shared queue is the real `schedule.plan`, and elastic
runs follow the real `ElasticPolicy`. Every queue gets the same arrivals.
docs/reference/benchmarks.md gives the assumptions in words.
"""

import argparse
import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from gputui.engine.config.schema import ElasticConfig
from gputui.engine.devices import schedule
from gputui.engine.devices.device import Device
from gputui.engine.devices.elastic import ElasticPolicy, Move, Setbacks
from gputui.engine.devices.schedule import CardState, Holding, Ticket

MINUTE, HOUR, DAY = 60, 3600, 86400
TICK = 10
"""The simulation's step in seconds. A recalled card changes hands in one step."""
DEVICES = {str(index): Device("gpu", index, str(index)) for index in range(8)}
CARDS = tuple(DEVICES)
CARD_GIB, SMALL_GIB = 80, 10
USER_WEIGHTS = (3, 2, 1, 1, 1, 1)
HOUR_WEIGHTS = [4 if 9 <= hour < 19 else 1 for hour in range(24)]
KINDS = {  # how often it is submitted, and its median length alone
    "short": (45, 10 * MINUTE),
    "small": (25, 30 * MINUTE),
    "long": (15, 3 * HOUR),
    "multi": (10, 2 * HOUR),
    "sweep": (5, 20 * MINUTE),
}
LENGTH_SIGMA = 0.6
TRIALS = 16
SMALL_LOAD = 0.3
"""The part of a card's time that a small run needs."""
SCALING = 0.85
"""n cards are n ** SCALING times as fast as one."""
MOVE_SECONDS = 30
"""A run makes no progress for this long after a move, or after it returns from yielding."""
MAX_TOWERS = 4


@dataclass(eq=False)
class Run:
    id: str
    user: int
    kind: str
    submitted: float
    count: int
    seconds: float
    """Its length alone on `count` cards."""
    unseen: float
    """The seconds from its start until NVML lists it."""
    small: bool
    flexible: bool
    """Whether its owner would make it elastic, or have it yield."""
    next_trial: "Run | None" = None
    queued: float = 0.0
    cards: list[str] = field(default_factory=list)
    started: float | None = None
    ended: float = math.inf
    progress: float = 0.0
    held_until: float = 0.0


def arrivals(seed: int, load: float) -> list[Run]:
    """Draws a day's runs, until alone they would hold `load` of the day's card time."""
    draw, runs = random.Random(seed), []
    while sum(run.count * run.seconds for run in runs) < load * len(CARDS) * DAY:
        (kind,) = draw.choices(list(KINDS), [weight for weight, _ in KINDS.values()])
        (user,) = draw.choices(range(len(USER_WEIGHTS)), USER_WEIGHTS)
        submitted = (draw.choices(range(24), HOUR_WEIGHTS)[0] + draw.random()) * HOUR
        count = draw.choice((2, 4)) if kind == "multi" else 1
        unseen = draw.choice((10, 60))  # a built-in model, or a script that first loads its data
        small = kind == "small" or (kind == "sweep" and draw.random() < 0.5)
        flexible = kind in ("long", "multi", "sweep") and draw.random() < 0.5
        for trial in range(TRIALS if kind == "sweep" else 1):
            seconds = KINDS[kind][1] * draw.lognormvariate(0, LENGTH_SIGMA)
            run = Run(
                str(len(runs)), user, kind, submitted, count, seconds, unseen, small, flexible
            )
            if trial:
                runs[-1].next_trial = run
            runs.append(run)
    return runs


class Box:
    """Moves runs on through time. Runs that are on one card divide its time between them."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs, self.now = runs, 0
        self.waiting: list[Run] = []
        self.running: list[Run] = []
        self.taken_twice = self.moves = 0
        self.held_seconds = self.work_by_midnight = 0.0

    def simulate(self) -> None:
        later_trials = {run.next_trial for run in self.runs}
        coming = sorted((r for r in self.runs if r not in later_trials), key=lambda r: -r.submitted)
        while coming or self.waiting or self.running:
            while coming and coming[-1].submitted <= self.now:
                self.enqueue(coming.pop())
            self.place()
            self.advance()

    def place(self) -> None:
        raise NotImplementedError

    def enqueue(self, run: Run) -> None:
        run.queued = self.now
        self.waiting.append(run)

    def start(self, run: Run, cards: list[str]) -> None:
        for card in cards:
            others = [other for other in self.running if card in other.cards]
            self.taken_twice += bool(others) and not all(map(self.declares, [run, *others]))
        self.waiting.remove(run)
        self.running.append(run)
        run.cards = cards
        if run.started is not None:
            run.held_until = self.now + MOVE_SECONDS
            return
        run.started = self.now
        if run.next_trial:  # a sweep has one trial in the queue at a time
            self.enqueue(run.next_trial)

    def declares(self, run: Run) -> bool:
        return False

    def advance(self) -> None:
        loads = defaultdict(float)
        for run in self.running:
            for card in run.cards:
                loads[card] += SMALL_LOAD if run.small else 1
        for run in self.running:
            if self.now >= run.held_until:
                crowding = max(1, *(loads[card] for card in run.cards))
                gained = TICK * (len(run.cards) / run.count) ** SCALING / crowding
                gained = min(gained, run.seconds - run.progress)
                run.progress += gained
                self.work_by_midnight += gained * run.count * (self.now < DAY)
            if run.progress >= run.seconds - 1e-6:
                run.ended = self.now + TICK
        self.held_seconds += TICK * len(loads) * (self.now < DAY)
        self.running = [run for run in self.running if run.ended == math.inf]
        self.now += TICK


class OwnQueues(Box):
    """Each user's runs wait in order, and set aside the idle cards that they will need.

    A user knows their own claims, and sees another's run only once NVML lists it. Every waiting
    run looks twice a second, so all the users who wait see the same idle card.
    """

    def __init__(self, runs: list[Run]) -> None:
        super().__init__(runs)
        self._draw = random.Random(0)

    def is_listed(self, run: Run) -> bool:
        return self.now >= run.started + run.unseen

    def place(self) -> None:
        users = sorted({run.user for run in self.waiting})
        for user in self._draw.sample(users, len(users)):
            known = [run for run in self.running if run.user == user or self.is_listed(run)]
            idle = sorted(set(CARDS).difference(*(run.cards for run in known)))
            for run in [run for run in self.waiting if run.user == user]:
                cards, idle = idle[: run.count], idle[run.count :]
                if len(cards) == run.count:
                    self.start(run, cards)


class OwnQueuesWithoutRaces(OwnQueues):
    """The same at its best, as if NVML listed a run at once. Whoever looks first gets a card."""

    def is_listed(self, run: Run) -> bool:
        return True


class SharedQueue(Box):
    flags = False
    """Whether the runs that could use `--towers A..B`, `--yield` or `--memory` do so."""

    def __init__(self, runs: list[Run]) -> None:
        super().__init__(runs)
        self._since: dict[Run, float] = {}
        self._policies: dict[Run, ElasticPolicy] = {}

    def declares(self, run: Run) -> bool:
        return self.flags and run.small

    def _fewest(self, run: Run) -> int | None:
        """An elastic run's minimum, which is half of what it would otherwise ask for."""
        elastic = self.flags and run.flexible and run.kind != "sweep"
        return max(run.count // 2, 1) if elastic else None

    def _terms(self, run: Run) -> dict:
        memory = SMALL_GIB if self.declares(run) else None
        yields = self.flags and run.flexible and run.kind == "sweep"
        return {"id": run.id, "user": run.user, "memory": memory, "yields": yields}

    def _holding(self, run: Run) -> Holding:
        since, cards = self._since[run], tuple(run.cards)
        return Holding(since=since, cards=cards, minimum=self._fewest(run), **self._terms(run))

    def _ticket(self, run: Run) -> Ticket:
        fewest = self._fewest(run)
        sizes = {"count": fewest or run.count, "maximum": fewest and MAX_TOWERS}
        return Ticket(since=run.queued, among=CARDS, **sizes, **self._terms(run))

    def place(self) -> None:
        if not (self.waiting or self.flags):
            return
        cards = dict.fromkeys(CARDS, CardState(memory=CARD_GIB))
        holdings = list(map(self._holding, self.running))
        plan = schedule.plan(cards, holdings, map(self._ticket, self.waiting), self.now)
        for run in [run for run in self.waiting if run.id in plan.grants]:
            self._since[run] = self.now
            self.start(run, plan.grants[run.id])
            self._follow(run, Setbacks(), None)
        for run in list(self.running):
            recalled = plan.recalls.get(run.id, {})
            if self._fewest(run):
                self._resize(run, recalled, plan.spare)
            elif recalled:  # it yields, and keeps its place among the runs that do
                self.moves += 1
                self.running.remove(run)
                self.waiting.append(run)

    def _follow(self, run: Run, setbacks: Setbacks, move: Move | None) -> None:
        """Gives the run a new policy, as a new worker has."""
        policy = ElasticPolicy([DEVICES[card] for card in run.cards], setbacks, lambda: self.now)
        policy.arrive(move, self.now)
        policy.move_seconds = MOVE_SECONDS
        self._policies[run] = policy

    def _resize(self, run: Run, recalled: dict[str, int], spare: list[str]) -> None:
        if self.now < run.held_until:  # a worker that is starting answers no recall
            return
        policy, speed = self._policies[run], (len(run.cards) / run.count) ** SCALING
        move = policy.shrink({DEVICES[card]: "" for card in recalled}, self._fewest(run))
        move = move or policy.grow(
            [DEVICES[card] for card in spare[: MAX_TOWERS - len(run.cards)]],
            maximum=MAX_TOWERS,
            config=ElasticConfig(),
            seconds_left=(run.seconds - run.progress) / speed,
        )
        if move:
            self.moves += 1
            run.cards, run.held_until = [card.uuid for card in move.new], self.now + MOVE_SECONDS
            spare[:] = [card for card in spare if card not in run.cards]
            self._follow(run, policy.setbacks, move)


class SharedQueueWithFlags(SharedQueue):
    flags = True


QUEUES = {
    "a queue for each user": OwnQueues,
    "the same, if NVML saw runs at once": OwnQueuesWithoutRaces,
    "the shared queue": SharedQueue,
    "shared, with elastic, yielding and sharing runs": SharedQueueWithFlags,
}


def figures(boxes: list[Box]) -> dict[str, str]:
    """Pools the days. A sweep is timed as a whole, and its trials are not among the runs."""
    days = [[run for run in box.runs if run.kind != "sweep"] for box in boxes]
    runs = [run for day in days for run in day]
    sweeps = Counter()
    for day, box in enumerate(boxes):
        for run in (run for run in box.runs if run.kind == "sweep"):
            sweeps[day, run.submitted] = max(sweeps[day, run.submitted], run.ended - run.submitted)

    def waits(some: list[Run]) -> list[float]:
        return [run.started - run.submitted for run in some]

    def worst_user(day: list[Run]) -> float:
        users = {run.user for run in day}
        return max(np.mean(waits([run for run in day if run.user == user])) for user in users)

    def minutes(seconds: list[float]) -> str:
        return " / ".join(
            f"{x / MINUTE:.0f}" for x in np.percentile(seconds or [math.nan], [50, 95])
        )

    card_seconds = len(boxes) * len(CARDS) * DAY
    return {
        "cards held": f"{sum(box.held_seconds for box in boxes) / card_seconds:.0%}",
        "work done": f"{sum(box.work_by_midnight for box in boxes) / card_seconds:.0%}",
        "wait": minutes(waits(runs)),
        "worst user's mean wait": f"{np.mean(list(map(worst_user, days))) / MINUTE:.0f}",
        "multi-card wait": minutes(waits([run for run in runs if run.kind == "multi"])),
        "until a run ends": minutes([run.ended - run.submitted for run in runs]),
        "until a sweep ends": minutes(list(sweeps.values())),
        "taken twice": f"{np.mean([box.taken_twice for box in boxes]):.0f}",
        "moves": f"{np.mean([box.moves for box in boxes]):.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=20, help="how many seeds, from 0")
    parser.add_argument("--loads", type=float, nargs="+", default=[0.5, 0.8])
    arguments = parser.parse_args()
    print("Times are in minutes, as median / 95th percentile. Counts are for a mean day.")
    for load in arguments.loads:
        rows = {}
        for name, queue in QUEUES.items():
            boxes = [queue(arrivals(seed, load)) for seed in range(arguments.days)]
            for box in boxes:
                box.simulate()
            rows[name] = figures(boxes)
        print(f"\n| load {load:.0%} | {' | '.join(rows)} |\n{'|---' * (len(rows) + 1)}|")
        for figure in rows[name]:
            print(f"| {figure} | {' | '.join(row[figure] for row in rows.values())} |", flush=True)


if __name__ == "__main__":
    main()
