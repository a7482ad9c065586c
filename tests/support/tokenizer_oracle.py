"""Prints transformers' ids and masks for the cases on standard input. It runs in their Python."""

import json
import sys

from transformers import AutoTokenizer

results = []
for case in json.load(sys.stdin):
    tokenizer = AutoTokenizer.from_pretrained(case["folder"])
    options = {"return_dict": True, "return_assistant_tokens_mask": True}
    chats = [
        tokenizer.apply_chat_template(messages, chat_template=case["tagged"], **options)
        for messages in case["chats"]
    ]
    prompt = tokenizer.apply_chat_template(case["chats"][0][:-1], add_generation_prompt=True)
    results.append(
        {
            "examples": [[each["input_ids"], each["assistant_masks"]] for each in chats],
            "prompt": prompt["input_ids"],
            "text": tokenizer(case["text"])["input_ids"],
        }
    )
print(json.dumps(results))
