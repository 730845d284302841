"""A policy learns to balance a pole on a cart, by REINFORCE (Williams, 1992).

Usage: python examples/policy.py
The physics is that of Barto, Sutton and Anderson (1983), for many carts at once.
"""

import numpy as np

import densekit as dk

N_CARTS, N_STEPS, DISCOUNT = 64, 200, 0.98
rng = np.random.default_rng(0)


def advance(state, force):
    """Return (position, speed, angle, spin) 20 ms later."""
    _, speed, angle, spin = state.T
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    return state + 0.02 * np.column_stack([speed, push - 0.05 * turn * cos / 1.1, spin, turn])


def play(policy):
    """Return the states, the actions, and whether each pole was still up, as (steps, carts, …)."""
    state, up, history = rng.uniform(-0.05, 0.05, (N_CARTS, 4)), np.ones(N_CARTS, bool), []
    for _ in range(N_STEPS):
        action = (rng.random(N_CARTS) < policy(state)[:, 1]).astype(int)
        history.append((state, action, up))
        state = np.where(up[:, None], advance(state, 20 * action - 10), state)
        up = up & (abs(state[:, 0]) < 2.4) & (abs(state[:, 2]) < 0.21)
    return map(np.array, zip(*history, strict=True))


policy = dk.MLP([4, 32, 2], "tanh", output_activation="softmax", random_state=0)
for update in range(61):
    states, actions, up = play(policy)
    lifetime = up.sum(axis=0).mean()
    if update % 10 == 0:
        print(f"Update {update}: the pole stays up for {lifetime:.0f} of {N_STEPS} steps")

    returns = (1 - DISCOUNT ** up[::-1].cumsum(axis=0)[::-1]) / (1 - DISCOUNT)
    usual = returns.sum(axis=1, keepdims=True) / np.maximum(up.sum(axis=1, keepdims=True), 1)
    advantages = (returns - usual)[up]
    # The loss is the mean of −advantage · log p(action). This is its gradient by each p.
    X, taken = states[up], np.eye(2)[actions[up]]
    gradient = -advantages[:, None] * taken / policy(X) / len(X)
    policy.partial_fit(X, output_gradient=gradient, learning_rate=0.02)
