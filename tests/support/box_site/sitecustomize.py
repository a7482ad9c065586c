"""Shows every Python process with this folder on its path the cards of `support.box`."""

import os

if os.environ.get("SIMULATED_CARDS"):
    from support import box

    box.attach(setattr, os.environ["SIMULATED_CARDS"])

if os.environ.get("SIMULATED_CARDS_COMPUTE"):
    from support import cpu_backed

    cpu_backed.attach()
