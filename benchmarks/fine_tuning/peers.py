"""The peers of compare.py. It runs this in the frameworks' environment, and reads its last line."""

import json
import resource
import sys
import time
from pathlib import Path

import peft
import torch
import transformers

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ADAPTER = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
LEARNING_RATE = 2e-4


def peft_steps(text: str, steps: str) -> dict:
    """Take AdamW steps on 4 × 256 tokens, and time all but the first."""
    ids = transformers.AutoTokenizer.from_pretrained(BASE)(Path(text).read_text()).input_ids
    batches = torch.tensor(ids[: int(steps) * 1024]).view(-1, 4, 256)
    base = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    model = peft.get_peft_model(base, ADAPTER).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, ends = torch.optim.AdamW(trained, LEARNING_RATE, fused=True), []
    for batch in batches:
        model(batch, labels=batch, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    return {
        "throughput": 1024 * (len(ends) - 1) / (ends[-1] - ends[0]),
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


def trl_run(train: str, valid: str, output: str) -> dict:
    """Train with SFTTrainer's defaults. Its validation is outside the time."""
    import datasets
    import trl

    config = trl.SFTConfig(output, learning_rate=LEARNING_RATE, use_cpu=True, report_to="none")
    examples = datasets.Dataset.from_list(read(train))
    trainer = trl.SFTTrainer(BASE, config, train_dataset=examples, peft_config=ADAPTER)
    training = trainer.train().metrics["train_runtime"]
    ended_at = time.time()
    loss = answers_loss(trainer.model, trainer.processing_class, read(valid))
    return {"training": training, "ended_at": ended_at, "loss": loss}


@torch.no_grad()
def answers_loss(model, tokenizer, examples: list[dict]) -> float:
    """Score the answers and their end tokens, as gputui does. TRL adds the newline after them."""
    model.eval()
    total, count = 0.0, 0
    for example in examples:
        prompt = tokenizer.apply_chat_template(example["prompt"], add_generation_prompt=True)
        answer = tokenizer(example["completion"][0]["content"] + tokenizer.eos_token).input_ids
        ids = torch.tensor([prompt["input_ids"] + answer])
        logits = model(ids, logits_to_keep=len(answer) + 1).logits[0, :-1].float()
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="sum")
        count += len(answer)
    return float(total) / count


def read(path: str) -> list[dict]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


if __name__ == "__main__":
    print(json.dumps({"step": peft_steps, "chat": trl_run}[sys.argv[1]](*sys.argv[2:])))
