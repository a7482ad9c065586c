"""Many ways to write a PyTorch loop: `torch_loops.py DEVICE NAME...`.

Each named loop runs in a process of its own, and writes to NAME.json what it saw at each step.
"""

import atexit
import contextlib
import copy
import gc
import hashlib
import json
import os
import sys
import time
import tracemalloc
import weakref

import torch
import torch._dynamo  # every optimiser imports it, so the loops share the cost
from torch import nn

DEVICE, STEPS = sys.argv[1], 6


def network(normalise=False):
    middle = nn.BatchNorm1d(8, affine=False) if normalise else nn.Tanh()
    return nn.Sequential(nn.Linear(4, 8), middle, nn.Linear(8, 4))


def setup(kind=torch.optim.Adam, **options):
    model = network()
    return model, kind(model.parameters(), **{"lr": 0.01, **options})


def error(model):
    x = torch.randn(16, 4)
    return (model(x) - x).square().mean()


def norm(model):
    return torch.cat([p.grad.to_dense().flatten() for p in model.parameters()]).norm().item()


def digest(*things):
    """A fingerprint of models and optimisers."""
    tensors = []
    for thing in things:
        if isinstance(thing, nn.Module):
            tensors += thing.state_dict().values()
        else:
            tensors += [t for state in thing.state.values() for t in state.values()]
    return hashlib.sha256(b"".join(t.cpu().numpy().tobytes() for t in tensors)).hexdigest()


def seen(loss, model, **more):
    return {"loss": torch.as_tensor(loss).item(), "weights": digest(model), **more}


def accumulate(scale, counts=(3,) * STEPS):
    model, optimizer = setup()
    for count in counts:
        losses = []
        for _ in range(count):
            losses.append(error(model))
            scale(losses[-1]).backward()
        size = norm(model)
        optimizer.step()
        optimizer.zero_grad()
        yield seen(sum(losses) / count, model, grad_norm=size, lr=0.01)


def plain():
    return accumulate(lambda loss: loss, [1] * STEPS)


def divided():
    return accumulate(lambda loss: loss / 3)


def multiplied():
    return accumulate(lambda loss: loss * 16 / 48)


def undivided():
    return accumulate(lambda loss: loss)


def short_last_step():
    return accumulate(lambda loss: loss / 3, [3, 3, 2, 3, 3, 1])


def by_tokens(whole_batch=True):
    model, optimizer = setup()
    for _ in range(STEPS):
        tokens, total = torch.tensor(48), 0
        for _ in range(3):
            loss = 7 * error(model) / (tokens if whole_batch else torch.tensor(16))
            loss.backward()
            total += loss.detach()
        optimizer.step()
        model.zero_grad()
        yield seen(total if whole_batch else total / 3, model)


def by_own_tokens():
    return by_tokens(whole_batch=False)


def two_branches():
    model, optimizer = setup()
    for _ in range(STEPS):
        losses = [error(model) for _ in range(3)]
        for loss in losses[:-1]:
            loss.backward()
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
        yield seen(sum(losses) / 3, model)


def halved():
    model, optimizer = setup()
    for _ in range(STEPS):
        error(model).backward()  # as for an adversarial example
        model.zero_grad()
        loss = (error(model) + error(model)) / 2
        loss.backward()
        value = loss.item()
        loss.detach().zero_()
        optimizer.step()
        yield seen(value, model)


def autograd_backward():
    model, optimizer = setup()
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses = [error(model), error(model)]
        torch.autograd.backward(losses, [None, torch.tensor(-0.5)])
        optimizer.step()
        yield seen(losses[0] - losses[1] / 2, model)


def checkpointed():
    from torch.utils.checkpoint import checkpoint

    model, optimizer = setup()
    for step in range(STEPS):
        optimizer.zero_grad()
        x = torch.randn(16, 4, requires_grad=True)
        loss = checkpoint(lambda x: model(x).square().sum() / 64, x, use_reentrant=step % 2 == 0)
        loss.backward()
        optimizer.step()
        yield seen(loss, model)


def scaled(fused=False):
    model, optimizer = setup(fused=fused)
    scaler = torch.amp.GradScaler(DEVICE, growth_interval=2)
    for step in range(STEPS + 1):
        losses = [error(model) * (1e38 if step == 2 else 1) for _ in range(2)]
        for loss in losses:
            scaler.scale(loss / 2).backward()
        size = norm(model) / scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step != 2:
            yield seen(sum(losses) / 2, model, grad_norm=size)
        elif fused and DEVICE == "cuda":  # the host is never told that it was skipped
            yield {"loss": None, "grad_norm": None}


def scaled_and_fused():
    return scaled(fused=True)


def clipped():
    model, optimizer = setup()
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss := error(model)).backward()
        size = norm(model)
        if step % 3 == 0:
            for layer in (model[0], model[2]):
                nn.utils.clip_grad_norm_(layer.parameters(), 0.01)
        elif step % 3 == 1:
            nn.utils.clip_grad_value_(model.parameters(), 0.001)
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01, norm_type=1)
        optimizer.step()
        yield seen(loss, model, grad_norm=size)


def sparse():
    model = nn.Embedding(5, 3, sparse=True)
    optimizer = torch.optim.SparseAdam(model.parameters())
    for _ in range(STEPS):
        optimizer.zero_grad()
        rows = torch.randint(5, (9,)) if DEVICE == "cpu" else torch.arange(3)
        (loss := model(rows).square().mean()).backward()
        size = norm(model)
        optimizer.step()
        yield seen(loss, model, grad_norm=size)


def lbfgs():
    model, optimizer = setup(torch.optim.LBFGS, max_iter=3)
    sizes = []

    def closure():
        optimizer.zero_grad()
        (loss := error(model)).backward()
        sizes.append(norm(model))
        return loss

    for _ in range(STEPS):
        sizes.clear()
        loss = optimizer.step(closure)
        yield seen(loss, model, grad_norm=sizes[0])


def gan(critic_steps=2):
    (critic, critic_optimizer), (generator, generator_optimizer) = setup(), setup()
    last = None
    for step in range(1, STEPS + 1):
        fake = generator(torch.randn(16, 4))
        critic.zero_grad()
        real_loss, fake_loss = error(critic), critic(fake.detach()).square().mean()
        real_loss.backward()
        fake_loss.backward()
        critic_optimizer.step()
        metrics, last = {"loss_2": last} if last else {}, None
        if step % critic_steps == 0:
            generator.zero_grad()
            (loss := (critic(fake) - 1).square().mean()).backward()
            generator_optimizer.step()
            last = loss.item()
        state = digest(critic, critic_optimizer, generator, generator_optimizer)
        yield seen(real_loss + fake_loss, generator, metrics=metrics, state=state)


def phases():
    """A new optimiser for the same weights, and then one for other weights."""
    first, second = network(), network()
    for model in (first, first, second):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(2):
            optimizer.zero_grad()
            (loss := error(model)).backward()
            optimizer.step()
            yield seen(loss, model, metrics={})


class Wrapper(torch.optim.Optimizer):
    def __init__(self, parameters, lr, shares):
        parameters = list(parameters)
        super().__init__(parameters, {"lr": lr})
        self.inner = torch.optim.SGD(parameters, lr=lr)
        if shares:
            self.param_groups = self.inner.param_groups

    def step(self):
        self.inner.step()


def scheduled(kind=torch.optim.SGD, closes=False, **options):
    """Each step says by what rate the weights really moved."""
    model, optimizer = setup(kind, **options)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(getattr(optimizer, "inner", optimizer), 0.9)
    losses = []

    def closure():
        optimizer.zero_grad()
        losses.append(error(model))
        losses[-1].backward()

    for _ in range(STEPS):
        before = nn.utils.parameters_to_vector(model.parameters())
        own_rate = float(scheduler.optimizer.param_groups[0]["lr"])
        if closes:
            optimizer.step(closure=closure)
        else:
            closure()
            optimizer.step()
        scheduler.step()
        moved = (nn.utils.parameters_to_vector(model.parameters()) - before).norm().item()
        yield seen(losses[-1], model, lr=moved / norm(model), own_rate=own_rate, moved=moved)


def tensor_rate():
    return scheduled(lr=torch.tensor(0.01, device="cpu"))


def with_closure():
    return scheduled(closes=True)


def sharing_wrapper():
    return scheduled(Wrapper, shares=True)


def separate_wrapper():
    return scheduled(Wrapper, shares=False)


def failing_step():
    class Failing(torch.optim.SGD):
        def step(self, fails=False):
            if fails:
                raise ArithmeticError
            super().step()

    model, optimizer = setup(Failing)
    for _ in range(STEPS):
        try:
            optimizer.step(fails=True)
        except ArithmeticError:
            optimizer.zero_grad()
            (loss := error(model)).backward()
            optimizer.step()
            yield seen(loss, model, own_rate=optimizer.param_groups[0]["lr"])


def normalised():
    """Batch normalisation in a model made by copying, with two optimisers that share a loss."""
    model = copy.deepcopy(network(normalise=True))
    optimizers = [torch.optim.Adam(model[0].parameters()), torch.optim.Adam(model[2].parameters())]
    for _ in range(STEPS):
        model.zero_grad()
        (loss := error(model)).backward()
        before = digest(model, *optimizers)
        for optimizer in optimizers:
            optimizer.step()
        yield seen(loss, model, before=before, state=digest(model, *optimizers))


def too_large():
    model, optimizer = setup(torch.optim.SGD)
    vast = torch.zeros(1).expand(2**45)
    for _ in range(STEPS):
        (loss := error(model)).backward()
        optimizer.step()
        optimizer.state[model[0].weight]["vast"] = vast
        yield seen(loss, model)


def resumed():
    model, optimizer = setup(torch.optim.Adagrad)
    saved = optimizer.state_dict()
    for state in saved["state"].values():
        state["step"] += 40
    optimizer.load_state_dict(saved)
    (loss := error(model)).backward()
    optimizer.step()
    yield seen(loss, model)


def slow_loader():
    def collate(rows):
        time.sleep(0.05)

    model, optimizer = setup()
    for _ in torch.utils.data.DataLoader(range(3), collate_fn=collate):
        (loss := error(model)).backward()
        optimizer.step()
        yield seen(loss, model)


def no_optimizer():
    x = torch.ones(3, requires_grad=True)
    for step in range(4500):
        if step == 2500:  # by when Python's own lists of free objects are full
            tracemalloc.start()
        (loss := x.sum() / 2).backward()
    last = weakref.ref(loss)
    del loss
    yield {"grew": tracemalloc.get_traced_memory()[0], "freed": last() is None}


def compiled(backend="aot_eager", whole_step=False):
    model, optimizer = setup()
    fast = torch.compile(model, backend=backend, fullgraph=True)

    def train():
        optimizer.zero_grad()
        loss = error(model if whole_step else fast)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        return loss.detach()

    train = torch.compile(train, backend=backend) if whole_step else train
    for _ in range(STEPS):
        yield seen(train(), model, graphs=torch._dynamo.utils.counters["stats"]["unique_graphs"])


def compiled_step():
    return compiled(whole_step=True)


def compiled_by_inductor():
    return compiled("inductor", whole_step=True)


def compiled_in_one_graph():
    class Descent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter -= 0.01 * parameter.grad

    model = network()
    optimizer = Descent(model.parameters(), {})

    @torch.compile(backend="aot_eager", fullgraph=True)
    def update():
        nn.utils.clip_grad_norm_(list(model.parameters()), 0.1)
        optimizer.step()

    for _ in range(STEPS):
        (loss := error(model)).backward()
        update()
        yield seen(loss, model)


def sharded(how):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    model = network()
    if how == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    else:
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := error(model)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        yield {"loss": loss.item(), "own_rate": optimizer.param_groups[0]["lr"]}


def fsdp():
    return sharded("fsdp")


def zero():
    return sharded("zero")


def ahead_of_the_card():
    """Queues a long kernel and then several steps, which must leave the card still busy."""
    model, optimizer = setup(fused=True)
    scaler = torch.amp.GradScaler()
    for _ in range(2):  # the first pass loads the kernels and fills the allocators
        torch.cuda.synchronize()
        torch.cuda._sleep(4 * 10**9)
        torch.cuda.set_sync_debug_mode("error")
        for _ in range(3):
            optimizer.zero_grad()
            scaler.scale(error(model)).backward()
            scaler.step(optimizer)
            scaler.update()
        torch.cuda.set_sync_debug_mode("default")
        yield {"is_ahead": not torch.cuda.current_stream().query()}


def captured():
    model, optimizer = setup(capturable=True)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    for context in [torch.cuda.stream(stream)] * 3 + [torch.cuda.graph(graph)]:
        optimizer.zero_grad()
        with context:
            error(model).backward()
            optimizer.step()
    graph.replay()
    yield {"weights": digest(model)}


def with_fault(where):
    """The loop `scheduled`, after breaking one function of gputui's agent."""
    module, *path, name = where.split(".")
    owner = sys.modules[f"_gputui_agent.{module}"]
    setattr(getattr(owner, path[0]) if path else owner, name, lambda *_, **__: 1 / 0)
    return scheduled()


torch.set_num_threads(1)
gc.freeze()
for name in sys.argv[2:]:
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0, f"{name} failed"
        continue
    torch.manual_seed(0)
    with torch.device(DEVICE) if DEVICE != "cpu" else contextlib.nullcontext():
        steps = list(with_fault(name) if "." in name else globals()[name]())
    with open(f"{name}.json", "w") as file:
        json.dump(steps, file)
    atexit._run_exitfuncs()
    os._exit(0)  # tearing PyTorch down takes longer than any of the loops
