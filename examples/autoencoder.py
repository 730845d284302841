"""An autoencoder squeezes 8 × 8 handwritten digits into two numbers, and draws them again.

Usage: python examples/autoencoder.py [PICTURE.png]
The digits, from Alpaydin and Kaynak (1998), come with scikit-learn.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import densekit as dk

pixels, digits = load_digits(return_X_y=True)
train, test = np.split(pixels / 16, [1400])

net = dk.MLP(
    [64, 64, 2, 64, 64], ["elu", "identity", "elu"], output_activation="sigmoid", random_state=0
)
net.fit(train, train, epochs=300, random_state=0)
encoder, decoder = dk.MLP.from_layers(net.layers[:2]), dk.MLP.from_layers(net.layers[2:])
codes = encoder(test)

pca = PCA(2).fit(train)
error = np.mean((decoder(codes) - test) ** 2)
linear_error = np.mean((pca.inverse_transform(pca.transform(test)) - test) ** 2)
print(f"Squared error on new digits: {error:.4f}, against {linear_error:.4f} for two components")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
dots = left.scatter(*codes.T, 12, digits[1400:], cmap="tab10")
left.legend(*dots.legend_elements(), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
left.set_title("The codes of new digits")
pairs = np.stack([test[:15], decoder(codes[:15])]).reshape(2, 3, 5, 8, 8)
pairs = np.pad(pairs, [(0, 0)] * 3 + [(1, 1)] * 2)
right.imshow(pairs.transpose(1, 0, 3, 2, 4).reshape(60, 50), cmap="gray_r")
right.set(title="Digits, each above its reconstruction", xticks=[], yticks=[])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "autoencoder.png", dpi=100)
