"""Accuracy and training time on Fashion-MNIST, with one network and recipe in every library.

FOLDER holds the four .gz files, as Debian's dataset-fashion-mnist installs them. The data set is by
Xiao, Rasul and Vollgraf (2017), of Zalando Research. Compiling is not timed.
"""

import argparse
import gzip
from functools import partial
from pathlib import Path

import numpy as np
from peers import PEERS, Job, use_cores, with_densekit
from shapes import Shape, best_seconds

SHAPE = Shape("images", (784, 256, 128, 10), 128)


def load(folder, part):
    images, labels = (
        gzip.decompress(next(folder.glob(f"{part}-{kind}-*")).read_bytes())
        for kind in ("images", "labels")
    )
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels.astype(np.float32) / 255, np.frombuffer(labels, np.uint8, offset=8).astype(
        np.int64
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    use_cores(1)
    job = Job(SHAPE, *load(options.folder, "train"), options.epochs, rate=3e-3, schedule="cosine")
    pixels, labels = load(options.folder, "t10k")
    libraries = {"densekit": with_densekit} | {name: PEERS[name] for name in options.peers}
    trainers, predictors = {name: library(job) for name, library in libraries.items()}, {}

    def train(name):
        predictors[name] = trainers[name]()

    for name, seconds in best_seconds({n: partial(train, n) for n in trainers}, 3).items():
        accuracy = np.mean(predictors[name](pixels).argmax(axis=1) == labels)
        print(f"{name:10}{accuracy:.2%} in {seconds:.2f} s")


if __name__ == "__main__":
    main()
