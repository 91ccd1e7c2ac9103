"""Export a policy in the layout that TF Serving reads, and call it without keras_duel's help."""

import tensorflow as tf

from keras_duel import Agent, StopAtReturn

agent = Agent("CartPole-v1", seed=0)
agent.fit(callbacks=[StopAtReturn(475)])
report = agent.export("serving/cartpole", versioned=True)
print(report)

saved = tf.saved_model.load(report.path)
outputs = saved.signatures["serving_default"](observation=tf.constant([[0.0, 0.0, 0.05, 0.2]]))
print({name: tensor.numpy().tolist() for name, tensor in outputs.items()})
