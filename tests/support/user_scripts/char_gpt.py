"""Trains a small character-level GPT, in the manner of nanoGPT. It also runs under torchrun."""

import argparse
import math
import os
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", help="a text file; the default is made-up sentences")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--layers", type=int, default=1)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--context", type=int, default=16)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--accumulate", type=int, default=2)
parser.add_argument("--lr", type=float, default=3e-3)
parser.add_argument("--warmup", type=int, default=10)
parser.add_argument("--clip", type=float, default=1.0)
parser.add_argument("--dropout", type=float, default=0.05)
parser.add_argument("--scaler", action="store_true", help="use a GradScaler, and fp16 on a GPU")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--log-every", type=int, default=1)
parser.add_argument("--eval-every", type=int, default=50)
parser.add_argument("--save-every", type=int, default=0)
parser.add_argument("--checkpoint", default="checkpoint.pt")
parser.add_argument("--resume", action="store_true")
parser.add_argument("--out", default="weights", help="each rank writes OUT.RANK.bin at the end")
parser.add_argument("--spike-at", type=int, help="take three steps from here at 300 times the rate")
args = parser.parse_args()

ddp = "RANK" in os.environ
rank = int(os.environ.get("RANK", 0))
device = "cpu"
if torch.cuda.is_available():
    device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    torch.cuda.set_device(device)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
if ddp:
    own_cards = torch.cuda.device_count() >= int(os.environ["WORLD_SIZE"])
    dist.init_process_group("nccl" if own_cards else "gloo")
torch.set_num_threads(1)
torch.manual_seed(args.seed)


def made_up_text():
    pick = random.Random(0).choice
    kinds = ["old", "young", "quiet", "hungry", "clever", "tired", "proud", "little"]
    beings = ["king", "sailor", "fox", "widow", "baker", "crow", "soldier", "child", "miller"]
    deeds = ["follows", "watches", "forgets", "greets", "warns", "finds", "envies", "feeds"]
    return "".join(
        f"the {pick(kinds)} {pick(beings)} {pick(deeds)} a {pick(kinds)} {pick(beings)}.\n"
        for _ in range(2000)
    )


if args.text:
    with open(args.text, encoding="utf-8") as file:
        text = file.read()
else:
    text = made_up_text()
ids = {char: index for index, char in enumerate(sorted(set(text)))}
data = torch.tensor([ids[char] for char in text])
train, valid = data.tensor_split([int(0.9 * len(data))])
train = train.unfold(0, args.context + 1, 1)
valid = valid.unfold(0, args.context + 1, args.context)[:256].to(device)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(args.dropout),
        )

    def forward(self, x):
        heads = (
            part.unflatten(-1, (2, -1)).transpose(1, 2) for part in self.attend(x).chunk(3, -1)
        )
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.chars = nn.Embedding(len(ids), width)
        self.positions = nn.Parameter(0.1 * torch.randn(args.context, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(args.layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(ids)))

    def forward(self, windows):
        logits = self.head(self.blocks(self.chars(windows[:, :-1]) + self.positions))
        return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def learning_rate(step):
    rate = args.lr * min(1, step / max(1, args.warmup))
    rate *= 0.55 + 0.45 * math.cos(math.pi * step / args.steps)
    spiking = args.spike_at is not None and args.spike_at <= step < args.spike_at + 3
    return 300 * rate if spiking else rate


gpt = GPT(args.width).to(device)
optimizer = torch.optim.AdamW(gpt.parameters(), betas=(0.9, 0.99))
scaler = torch.amp.GradScaler(device.partition(":")[0], enabled=args.scaler)
done = 0
if args.resume and os.path.exists(args.checkpoint):
    checkpoint = torch.load(args.checkpoint, map_location=device)
    gpt.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    scaler.load_state_dict(checkpoint["scaler"])
    done = checkpoint["step"]
    print(f"resuming after {done} steps")
model = nn.parallel.DistributedDataParallel(gpt) if ddp else gpt

for step in range(done + 1, args.steps + 1):
    torch.manual_seed(args.seed + 1000 * step + rank)  # so that a resume sees the same batches
    lr = learning_rate(step)
    for group in optimizer.param_groups:
        group["lr"] = lr
    total = 0.0
    for micro_step in range(args.accumulate):
        if ddp:
            model.require_backward_grad_sync = micro_step == args.accumulate - 1
        windows = train[torch.randint(len(train), (args.batch,))].to(device)
        with torch.autocast("cuda", torch.float16, enabled=args.scaler and device != "cpu"):
            loss = model(windows) / args.accumulate
        scaler.scale(loss).backward()
        total += loss.detach()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), args.clip)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()

    if rank == 0 and step % args.log_every == 0:
        print(f"step {step}: loss {total.item():.6f}, lr {lr:.6e}, norm {norm.item():.6f}")
    if rank == 0 and (step % args.eval_every == 0 or step == args.steps):
        gpt.eval()
        with torch.no_grad():
            print(f"step {step}: val loss {gpt(valid).item():.6f}")
        gpt.train()
    if rank == 0 and args.save_every and step % args.save_every == 0:
        parts = {"model": gpt, "optimizer": optimizer, "scaler": scaler}
        checkpoint = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**checkpoint, "step": step}, args.checkpoint + ".new")
        os.replace(args.checkpoint + ".new", args.checkpoint)

weights = nn.utils.parameters_to_vector(gpt.parameters())
weights.detach().cpu().numpy().tofile(f"{args.out}.{rank}.bin")
if ddp:
    dist.destroy_process_group()
