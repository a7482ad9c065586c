"""Loads exported folders with transformers and PEFT. The frameworks' Python runs this file.

It reads a JSON list of cases, each a `folder`, `messages` and `ids`, and prints for each the loss
on those ids, and the ids that the folder's own tokenizer and template give for the messages.
"""

import json
import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer


def examine(folder, messages, ids):
    if Path(folder, "adapter_config.json").exists():
        model = AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    else:
        model, loading = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(loading.values()), loading
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template:
        encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    else:
        encoded = tokenizer(messages[0]["content"], add_special_tokens=False)
    with torch.no_grad():
        loss = model.eval()(torch.tensor([ids]), labels=torch.tensor([ids])).loss
    return {"loss": loss.item(), "ids": encoded["input_ids"]}


if __name__ == "__main__":
    print(json.dumps([examine(**case) for case in json.load(sys.stdin)]))
