"""Use DuelingQModel as a plain Keras model, with no Agent."""

import keras
import numpy as np

from keras_duel import DuelingQModel

# Q-values from some other source: a large state value, and small gaps between three actions.
states = np.random.default_rng(0).normal(size=(2_000, 8)).astype("float32")
q_values = 5 * states[:, :1] + 0.5 * states[:, 1:4]

torso = keras.Sequential([keras.layers.Dense(64, activation="gelu")])
model = DuelingQModel(num_actions=3, torso=torso, stream_units=64, seed=0)
model.compile(optimizer="adam", loss="mse")
model.fit(states, q_values, epochs=10, verbose=0)
model.summary()

value, advantage = model.streams(states[:1])
print("value", np.asarray(value), "advantage", np.asarray(advantage), "true Q", q_values[:1])

model.save("dueling.keras")
loaded = keras.saving.load_model("dueling.keras")
agreement = np.mean(np.argmax(loaded(states), axis=1) == q_values.argmax(axis=1))
print(f"The loaded model picks the best action in {agreement:.0%} of states.")
