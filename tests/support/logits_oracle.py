"""Saves the logits that transformers gives for OUTPUT/ids.npy, for each model in turn.

It runs in the frameworks' environment: python logits_oracle.py OUTPUT MODEL...
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

output, *models = sys.argv[1:]
ids = torch.tensor(np.load(Path(output, "ids.npy")))
for index, name in enumerate(models):
    model, info = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not info["missing_keys"], info
    with torch.no_grad():
        np.save(Path(output, f"{index}.npy"), model(ids).logits.numpy())
