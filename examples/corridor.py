"""The dueling paper's corridor experiment: who learns a fixed policy's Q-values soonest?

Writes corridor.png. The paper leaves out gamma, the rewards, the optimizer, the sampling and the
encoding of states; those here are our choices. Every architecture is shown at every learning rate.
"""

import numpy as np
import tensorflow as tf
import tyro
from matplotlib.figure import Figure

from keras_duel import Corridor, DuelingQModel, MLPTorso, QModel

GAMMA, EPSILON, BATCH = 0.9, 0.001, 32
RATES = 0.5, 1.0, 2.0, 3.0, 4.0, 8.0
MAX_ERROR = 1e3
ARCHITECTURES = "single", "mean", "max", "naive"


def create_model(architecture, actions, seed):
    torso = MLPTorso([50], seed=seed)
    if architecture == "single":
        return QModel(actions, torso, stream_units=50, seed=seed + 1)
    return DuelingQModel(
        actions,
        torso,
        stream_units=25,
        aggregation=architecture,
        torso_gradient_scale=1.0,
        seed=seed + 1,
    )


class Experiment:
    """TD(0) with the Expected SARSA target, by plain SGD on uniformly drawn states and actions."""

    def __init__(self, architecture, actions):
        self.architecture, self.actions = architecture, actions
        self.env = env = Corridor(actions)
        self.policy = env.policy(GAMMA, EPSILON).astype("float32")
        self.true_q = env.q_values(GAMMA, EPSILON)
        self.true_v = (self.policy * self.true_q).sum(axis=1)
        self.one_hot = np.eye(len(self.true_q), dtype="float32")
        self.states = np.flatnonzero(~env.terminal)
        self.model = create_model(architecture, actions, 0)
        self.model(self.one_hot)

    @tf.function(jit_compile=True)
    def train(self, states, actions, rate, start, stop):
        env, model, i = self.env, self.model, start
        while i < stop:  # Over a range, XLA would compile again for each start and stop.
            pairs = tf.stack([states[i], actions[i]], axis=1)
            following = tf.gather_nd(env.next_states, pairs)
            next_q = model(tf.gather(self.one_hot, following))
            next_v = tf.reduce_sum(tf.gather(self.policy, following) * next_q, axis=1)
            discounts = tf.where(tf.gather(env.terminal, following), 0.0, GAMMA)
            targets = tf.gather_nd(env.rewards.astype("float32"), pairs) + discounts * next_v
            with tf.GradientTape() as tape:
                q = tf.gather(model(tf.gather(self.one_hot, states[i])), actions[i], batch_dims=1)
                loss = tf.reduce_mean((targets - q) ** 2) / 2
            for weight, slope in zip(
                model.weights, tape.gradient(loss, model.weights), strict=True
            ):
                weight.assign_sub(rate * slope)
            i += 1

    @tf.function
    def compute_errors(self):
        """The squared errors of Q and of the value stream, summed over the states."""
        inputs = self.one_hot[self.states]
        q_error = tf.reduce_sum((self.model(inputs) - self.true_q[self.states]) ** 2)
        if self.architecture == "single":
            return q_error, np.nan
        value = self.model.streams(inputs)[0][:, 0]
        return q_error, tf.reduce_sum((value - self.true_v[self.states]) ** 2)

    def run(self, rate, seed, checks):
        fresh = create_model(self.architecture, self.actions, 2 * seed)
        fresh.build(self.one_hot.shape)
        self.model.set_weights(fresh.get_weights())
        rng, shape = np.random.default_rng(seed), (checks[-1], BATCH)
        states = tf.constant(rng.choice(self.states, shape))
        actions = tf.constant(rng.integers(self.actions, size=shape))
        curve = []
        for start, stop in zip([0, *checks], checks, strict=False):
            self.train(states, actions, *map(tf.constant, (rate, start, stop)))
            curve.append(self.compute_errors())
        return np.array(curve).T


def plot_errors(axes, errors, label, color):
    """`errors` is `(rates, seeds)`. A median that diverged is a cross at the top of the panel."""
    median = np.median(errors, axis=1)
    is_shown = median < MAX_ERROR
    axes.loglog(RATES, np.where(is_shown, median, np.nan), "o-", color=color, label=label)
    bounds = errors.min(axis=1), errors.max(axis=1).clip(max=MAX_ERROR)
    axes.fill_between(RATES, *bounds, where=is_shown, color=color, alpha=0.15, lw=0)
    axes.plot(RATES, np.where(is_shown, np.nan, MAX_ERROR), "x", color=color)
    axes.set_xticks(RATES, map("{:g}".format, RATES))
    axes.set_xticks([], minor=True)


def main(updates: int = 10_000, seeds: int = 5, actions: tuple[int, ...] = (5, 10, 20)):
    checks = [updates // 5, updates]
    figure = Figure(figsize=(3.7 * len(actions), 8), layout="constrained")
    panels = figure.subplots(3, len(actions), sharex=True, sharey="row", squeeze=False)
    print(f"| Actions | Network | Q error at the end, at rate {' | '.join(map(str, RATES))} |")
    for column, count in zip(panels.T, actions, strict=True):
        for index, architecture in enumerate(ARCHITECTURES):
            experiment = Experiment(architecture, count)
            runs = [[experiment.run(rate, seed, checks) for seed in range(seeds)] for rate in RATES]
            q_errors, v_errors = np.transpose(np.nan_to_num(runs, nan=np.inf), (2, 3, 0, 1))
            shown = [*q_errors, v_errors[-1]][: 2 if architecture == "single" else 3]
            for axes, errors in zip(column, shown, strict=False):
                plot_errors(axes, errors, architecture, f"C{index}")
            cells = [
                f"{x:.3g}" if x < MAX_ERROR else "diverged" for x in np.median(q_errors[-1], 1)
            ]
            print(f"| {count} | {architecture} | {' | '.join(cells)} |", flush=True)
        column[0].set_title(f"{count} actions")
        column[-1].set_xlabel("Learning rate")
    for axes, (name, check) in zip(
        panels[:, 0], zip("QQV", [*checks, updates], strict=True), strict=True
    ):
        axes.set_ylabel(f"{name} error, {check:,} updates")
    panels[0, 0].legend()
    figure.savefig("corridor.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
