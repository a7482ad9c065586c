"""Other users' entries in the queue, on simulated cards.

The entries are real and alive. Only their owner is pretended, since that would take root: the
user's id is read from the start of the entry's token.
"""

import os
import secrets
import time
from types import SimpleNamespace

from gputui.engine.devices import entries, queue_folder, queue_state
from gputui.engine.devices.entries import Record

MINUTE, HOUR, GIB = 60, 3600, 2**30
_MARK, _FIRST_ID = "facade", 61_000


class Lab:
    """Publishes entries for users by name. Use it as a context manager, which withdraws them."""

    def __init__(self, monkeypatch, uuids, me=None):
        self._uuids, self._ids, self._descriptors = list(uuids), {}, []
        self._now = time.time()
        real_of, real_name = Record.of, queue_state.pwd.getpwuid

        def of(record, user, now):
            is_pretended = record.token.startswith(_MARK)
            return real_of(record, int(record.token[6:10], 16) if is_pretended else user, now)

        def getpwuid(uid):
            names = {number: name for name, number in self._ids.items()} | {os.geteuid(): me}
            return SimpleNamespace(pw_name=names.get(uid) or real_name(uid).pw_name)

        monkeypatch.setattr(Record, "of", of)
        monkeypatch.setattr(queue_state, "pwd", SimpleNamespace(getpwuid=getpwuid))
        monkeypatch.setattr(entries, "STALE_SECONDS", HOUR)
        monkeypatch.setattr(queue_state, "time", SimpleNamespace(time=self._clock))
        queue_state.user_name.cache_clear()

    def _clock(self):
        """The queue's clock all but stands still, so that the times shown do not depend on pace."""
        return min(time.time(), self._now + 5)

    def holds(self, user, cards, minutes=0, ends_in=None, **terms):
        """Returns the entry's id. The user None is this process's own. Times are in minutes."""
        ends = ends_in and self._now + ends_in * MINUTE + 10
        return self._publish(user, cards, minutes, ends=ends, **terms)

    def waits(self, user, count=1, minutes=0, among=None, lasts=None, **terms):
        cards = among or range(len(self._uuids))
        seconds = lasts and lasts * MINUTE
        return self._publish(user, cards, minutes, count=count, seconds=seconds, **terms)

    def busy_day(self, tickets):
        """Fills GPUs 2 to 7 but for GPU 5, and the queue. Returns the id of the user's ticket."""
        self.holds("bo", [2, 3], 190, ends_in=42, minimum=1)
        self.holds("chen", [4], 25, ends_in=15, memory=10 * GIB)
        self.holds("dara", [4], 8, ends_in=95, memory=24 * GIB)
        self.holds("dara", [6], 600, yields=True)
        self.holds("chen", [7], 0, ends_in=200)
        self.waits("eli", 2, 31, lasts=60)
        own = self.waits(None, 1, 30, lasts=30)
        kinds = [{}, {"maximum": 4}, {"among": [7]}, {"memory": 60 * GIB}, {"yields": True}]
        for index in range(tickets - 2):
            user = ("bo", "chen", "eli")[index % 3]
            self.waits(user, 1, 29 - index, lasts=20, **kinds[index % 5])
        return own

    def _publish(self, user, cards, minutes, **fields):
        uid, token = os.geteuid(), secrets.token_hex(8)
        if user:
            uid = self._ids.setdefault(user, _FIRST_ID + len(self._ids))
            token = f"{_MARK}{uid:04x}{token[:6]}"
        keys = tuple(self._uuids[index] for index in cards)
        record = Record(token=token, since=self._now - minutes * MINUTE, cards=keys, **fields)
        self._descriptors.append(entries.create(queue_folder.make_shared(), record)[1])
        return entries.entry_id(uid, token)

    def withdraw_all(self):
        while self._descriptors:
            os.close(self._descriptors.pop())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.withdraw_all()
        queue_state.user_name.cache_clear()
