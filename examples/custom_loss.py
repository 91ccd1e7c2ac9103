"""Train with your own loss: advantage learning (Baird 1999; Bellemare et al. 2016).

It lowers the target of each action by a fraction of its gap to the best one, which widens the
gaps between Q-values and keeps the optimal policy.
"""

import keras
from keras import ops

from keras_duel import Agent, TDLoss


@keras.saving.register_keras_serializable("examples")
class AdvantageLearningLoss(TDLoss):
    """y = R + discount * max Q_target(s') - alpha * (max Q_target(s) - Q_target(s, a))"""

    required_outputs = ("target", "target_next")

    def __init__(self, alpha=0.5):
        self.alpha = alpha  # Saved with the run, because it is named like the argument.

    def __call__(self, batch, outputs):
        def gather_taken(q_values):
            return ops.take_along_axis(q_values, batch.actions[:, None], axis=1)[:, 0]

        target_q = outputs.target.q_values
        gaps = ops.max(target_q, axis=1) - gather_taken(target_q)
        # With action masks, take these maxima over `batch.masks` and `batch.next_masks`.
        next_values = ops.max(outputs.target_next.q_values, axis=1)
        targets = batch.rewards + batch.discounts * next_values - self.alpha * gaps
        errors = targets - gather_taken(outputs.online.q_values)
        return TDLoss.Output(0.5 * errors**2, priorities=errors, metrics={"action_gap": gaps})


agent = Agent("CartPole-v1", loss=AdvantageLearningLoss(alpha=0.5), total_steps=30_000, seed=0)
history = agent.fit(run_dir="runs/custom-loss").history
print("Mean action gap:", history["action_gap"][-1:])
print(Agent.load("runs/custom-loss").evaluate(episodes=20))
