"""Accuracy and training time on Fashion-MNIST, with one network and recipe in every library.

FOLDER holds the four .gz files, as Debian's dataset-fashion-mnist installs them. The data set is by
Xiao, Rasul and Vollgraf (2017), of Zalando Research. Compiling is not timed.
"""

import gzip
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import use_cores
from benchmarks.shapes import Shape
from benchmarks.speed.peers import PEERS, Job, PeerNames, with_densekit
from benchmarks.timing import best_seconds

SHAPE = Shape("images", (784, 256, 128, 10), 128)


def load(folder, part):
    images, labels = (
        gzip.decompress(next(folder.glob(f"{part}-{kind}-*")).read_bytes())
        for kind in ("images", "labels")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    classes = np.frombuffer(labels, np.uint8, offset=8)
    return pixels.astype(np.float32) / 255, classes.astype(np.int64)


def main(folder: Path, *, peers: PeerNames = tuple(PEERS), epochs: int = 8):
    use_cores(1)
    job = Job(SHAPE, *load(folder, "train"), epochs, rate=3e-3, schedule="cosine")
    pixels, labels = load(folder, "t10k")
    libraries = {"densekit": with_densekit} | {name: PEERS[name] for name in peers}
    trainers, predictors = {name: library(job) for name, library in libraries.items()}, {}

    def train(name):
        predictors[name] = trainers[name]()

    for name, seconds in best_seconds({n: partial(train, n) for n in trainers}, 3).items():
        accuracy = np.mean(predictors[name](pixels).argmax(axis=1) == labels)
        print(f"{name:10}{accuracy:.2%} in {seconds:.2f} s")
