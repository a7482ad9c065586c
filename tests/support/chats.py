"""Small chats, and a tiny model's settings to learn them with."""

import json

WORDS = ("cat", "dog", "hello", "what", "the", "is", "on", "it")
TUNING = {
    "train.batch_size": 4,
    "train.seq_length": 64,
    "train.compile": False,
    "valid.fraction": 0.2,
    "sample.length": 8,
}


def write_chats(path):
    """Write 64 chats, in which the assistant repeats two words."""
    pairs = [f"{first} {second}" for first in WORDS for second in WORDS]
    chats = (
        [{"role": "user", "content": f"say {pair}"}, {"role": "assistant", "content": pair}]
        for pair in pairs
    )
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return path
