"""The time to fit a 128 × 128 photograph to 40 dB with a network of sines, beside PyTorch.

densekit has its default initialisation, batch size and rate. PyTorch starts from the very same
weights, with the same schedule and fused Adam, and is tried at each batch size. Each gets the
shortest schedule that reaches the target, in steps of a fifth. All run on one core.
"""

import copy
import time
from collections.abc import Sequence

import numpy as np
from matplotlib import cbook
from PIL import Image

import densekit as dk
from benchmarks.processes import use_cores
from densekit.training.trainer import cosine

SIDE, TARGET, RATE = 128, 40, 3e-3
EPOCHS = [round(40 * 1.2**k) for k in range(14)]


def photograph():
    """Return each pixel's row and column, and its grey level from 0 to 1."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        picture = Image.open(file).convert("L").crop((0, 0, 512, 512))
    levels = np.asarray(picture.resize((SIDE, SIDE), Image.LANCZOS), np.float32) / 255
    return np.indices(levels.shape, np.float32).reshape(2, -1).T.copy(), levels.reshape(-1, 1)


def decibels(outputs, y):
    return -10 * np.log10(np.mean((outputs - y) ** 2))


def with_densekit(sizes, X, y):
    def train(epochs):
        net = dk.MLP(sizes, "sine", random_state=0)
        return net.fit(X, y, epochs=epochs, random_state=0, n_jobs=1)(X)

    return train


def with_torch(sizes, X, y, batch):
    import torch

    class Sine(torch.nn.Module):
        def forward(self, z):
            return torch.sin(z)

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    X, y, spread, mean = (X - X.mean(0)) / 32, (y - y.mean()) / 0.25, 0.25, y.mean()
    # A fit that hardly moves leaves densekit's starting weights for these standardised rows.
    start = dk.MLP(sizes, "sine", random_state=0)
    start.fit(X, y, epochs=1, learning_rate=1e-12, callback=lambda net: True)
    modules = [m if isinstance(m, torch.nn.Linear) else Sine() for m in start.to_torch()]
    inputs, targets = torch.from_numpy(X), torch.from_numpy(y)

    def train(epochs):
        torch.manual_seed(0)
        model = copy.deepcopy(torch.nn.Sequential(*modules))
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        n_steps = epochs * -(-len(X) // batch)
        for rates in (RATE * cosine((np.arange(n_steps) + 0.5) / n_steps)).reshape(epochs, -1):
            for rows, rate in zip(torch.randperm(len(X)).split(batch), rates.tolist(), strict=True):
                optimizer.param_groups[0]["lr"] = rate
                optimizer.zero_grad()
                outputs = model(inputs.index_select(0, rows))
                torch.nn.functional.mse_loss(outputs, targets.index_select(0, rows)).backward()
                optimizer.step()
        return model(inputs).detach().numpy() * spread + mean

    return train


def shortest(train, y, least):
    """Return the epochs, seconds and decibels of the first schedule to reach the target."""
    train(2)
    for epochs in (count for count in EPOCHS if count >= least):
        start = time.perf_counter()
        quality = decibels(train(epochs), y)
        seconds = time.perf_counter() - start
        if quality >= TARGET:
            break
    return epochs, seconds, quality


def main(
    *, sizes: Sequence[int] = (2, 64, 64, 64, 64, 64, 1), batches: Sequence[int] = (128, 256, 512)
):
    use_cores(1)
    X, y = photograph()
    epochs, ours, quality = shortest(with_densekit(sizes, X, y), y, 0)
    print(f"densekit            {epochs:4} epochs {ours:6.2f} s {quality:5.1f} dB", flush=True)
    for batch in sorted(batches):
        # A larger batch never needs much fewer epochs, so the search goes on from the last.
        train = with_torch(sizes, X, y, batch)
        epochs, seconds, quality = shortest(train, y, epochs / 1.25)
        print(
            f"PyTorch, batch {batch:<5}{epochs:4} epochs {seconds:6.2f} s {quality:5.1f} dB"
            f"{seconds / ours:6.1f} times as long",
            flush=True,
        )
