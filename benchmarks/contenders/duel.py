"""keras_duel through `Agent.fit`. Variants: duel-dqn or duel-dueling, then -float32 or -custom."""

from keras import ops

from benchmarks import workloads
from keras_duel import Agent, TDLoss


def settings(workload, variant):
    dueling = "dueling" in variant
    if workload.images:
        network = {
            "image_torso": "nature",
            "random_shift_pixels": 0,
            "normalize_observations": False,
        }
    else:
        network = {"hidden_units": (workload.width,)}
    return network | {
        "dueling": dueling,
        "double": dueling,
        "head_type": "scalar",
        "stream_units": workload.width,
        "layer_norm": False,
        "stream_layer_norm": False,
        "n_steps": 1,
        "gamma": 0.99,
        "prioritized": False,
        "huber_delta": 1.0,
        "negative_slope": 0.0,
        "max_grad_norm": 10.0,
        "num_envs": workload.num_envs,
        "learning_rate": workloads.LEARNING_RATE,
        "final_learning_rate_fraction": 1.0,
        "buffer_size": workloads.BUFFER_SIZE,
        "learning_starts": workloads.WARM_UP,
        "batch_size": workload.batch_size,
        "train_interval": workload.train_interval,
        "gradient_steps": workload.gradient_steps,
        "target_update_interval": workloads.TARGET_INTERVAL,
        "exploration_initial_eps": workloads.EPSILON,
        "exploration_final_eps": workloads.EPSILON,
        "exploration_hold": 1,
        "precision": "float32" if "float32" in variant else "auto",
        "seed": 0,
    }


def build(workload, variant, **changes):
    return Agent(workload.env, **settings(workload, variant) | changes)


class RewrittenLoss(TDLoss):
    """The built-in Double DQN Huber loss, as a user would write it."""

    def __call__(self, batch, outputs):
        def gather(q_values, actions):
            return ops.take_along_axis(q_values, actions[:, None], axis=1)[:, 0]

        next_actions = ops.argmax(outputs.online_next.q_values, axis=1)
        targets = batch.rewards + batch.discounts * gather(
            outputs.target_next.q_values, next_actions
        )
        errors = ops.abs(targets - gather(outputs.online.q_values, batch.actions))
        return TDLoss.Output(ops.where(errors < 1, 0.5 * errors**2, errors - 0.5), errors)


def create_trainer(workload, variant):
    arguments = settings(workload, variant)
    if "custom" in variant:
        del arguments["double"], arguments["huber_delta"]
        arguments["loss"] = RewrittenLoss()
    agent = Agent(workload.env, **arguments)
    return lambda steps: agent.fit(steps, verbose=0)
