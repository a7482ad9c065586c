"""Trains one of ten small models. All are healthy, but none has a smoothly falling loss."""

import argparse

import torch
from torch import nn
from torch.nn import functional as F
from torch.optim import SGD, Adam, AdamW, RMSprop, lr_scheduler

STEPS = 600


def mlp(inputs, outputs, width=32):
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, outputs),
    )


def blobs(spread=1.0):
    """Returns a function that draws a batch from ten overlapping classes."""
    centres = torch.randn(10, 16)

    def draw(size):
        labels = torch.randint(10, (size,))
        return centres[labels] + spread * torch.randn(size, 16), labels

    return draw


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def classify(model, optimizer, batches, scheduler=None):
    for step in range(STEPS):
        inputs, labels = batches(step)
        descend(optimizer, F.cross_entropy(model(inputs), labels))
        if scheduler:
            scheduler.step()


def gan():
    generator, critic, modes = mlp(4, 2), mlp(2, 1), 2 * torch.randn(8, 2)
    for_critic = Adam(critic.parameters(), 2e-3, betas=(0.5, 0.999))
    for_generator = Adam(generator.parameters(), 2e-3, betas=(0.5, 0.999))
    for _ in range(STEPS):
        real = modes[torch.randint(8, (64,))] + 0.05 * torch.randn(64, 2)
        fake = generator(torch.randn(64, 4))
        loss = F.softplus(-critic(real)).mean() + F.softplus(critic(fake.detach())).mean()
        descend(for_critic, loss)
        descend(for_generator, F.softplus(-critic(fake)).mean())


def rate_restarts():
    model, (inputs, labels) = mlp(16, 10), blobs(1.5)(512)
    optimizer = AdamW(model.parameters(), 3e-2)

    def batches(step):
        rows = torch.randint(512, (128,))
        return inputs[rows], labels[rows]

    classify(model, optimizer, batches, lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 200))


def tiny_batches():
    model, draw = mlp(16, 10), blobs()
    classify(model, SGD(model.parameters(), 0.02, momentum=0.5), lambda step: draw(1))


def new_data_set():
    model, data_sets = mlp(16, 10), [blobs(0.7), blobs(0.7), blobs(1.5)]
    classify(model, Adam(model.parameters(), 5e-3), lambda step: data_sets[step // 200](32))


def loss_near_zero():
    model, draw = mlp(16, 10), blobs(0.5)
    classify(model, Adam(model.parameters(), 1e-2), lambda step: draw(16))


def one_cycle():
    model, draw = mlp(16, 10), blobs(1.3)
    optimizer = SGD(model.parameters(), 0.01, momentum=0.9, nesterov=True)
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=STEPS)
    classify(model, optimizer, lambda step: draw(32), scheduler)


def batch_norm():
    draw = blobs()
    model = nn.Sequential(
        nn.Unflatten(1, (1, 4, 4)),
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(128, 10),
    )
    optimizer = SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    last_of_an_epoch_is_short = lambda step: draw(2 if step % 50 == 49 else 32)  # noqa: E731
    classify(model, optimizer, last_of_an_epoch_is_short, lr_scheduler.StepLR(optimizer, 250))


def outliers():
    model, truth, noise = mlp(8, 1), torch.randn(8, 1), torch.distributions.StudentT(2.0)
    optimizer = RMSprop(model.parameters(), 2e-3)
    for _ in range(STEPS):
        inputs = torch.randn(16, 8)
        descend(optimizer, F.mse_loss(model(inputs), inputs @ truth + 0.3 * noise.sample((16, 1))))


def curriculum():
    rnn, head = nn.GRU(1, 16, batch_first=True), nn.Linear(16, 1)
    optimizer = Adam([*rnn.parameters(), *head.parameters()], 1e-2)
    for step in range(STEPS):
        numbers = torch.randn(16, 2 + 2 * (step // 150), 1)
        descend(optimizer, F.mse_loss(head(rnn(numbers)[0][:, -1]), numbers.sum(1)))


def policy_gradient():
    policy, draw = mlp(16, 10), blobs()
    optimizer = Adam(policy.parameters(), 5e-3)
    for _ in range(STEPS):
        states, best_actions = draw(16)
        choice = torch.distributions.Categorical(logits=policy(states))
        actions = choice.sample()
        rewards = (actions == best_actions).float()
        descend(optimizer, -(choice.log_prob(actions) * (rewards - rewards.mean())).mean())


KINDS = [
    gan,
    rate_restarts,
    tiny_batches,
    new_data_set,
    loss_near_zero,
    one_cycle,
    batch_norm,
    outliers,
    curriculum,
    policy_gradient,
]

if __name__ == "__main__":
    by_name = {kind.__name__: kind for kind in KINDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=by_name)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(args.seed)
    by_name[args.kind]()
