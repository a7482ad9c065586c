"""`race_script.py FOLDER NAME SECONDS` uses its cards for a while, and knows nothing of gputui.

A card is a file in FOLDER, and to use it is to lock it. If that fails, two runs have the card.
"""

import fcntl
import os
import sys
import time

folder, name, seconds = sys.argv[1:]
cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
for card in cards:
    try:
        fcntl.flock(os.open(f"{folder}/{card}", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(os.open(f"{folder}/{name}.collided", os.O_CREAT))
with open(f"{folder}/{name}.began", "w") as file:
    file.write(" ".join(cards))
time.sleep(float(seconds))
