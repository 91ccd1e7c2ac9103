"""Play CartPole against TF Serving over gRPC: python serving_client.py [ADDRESS].

Needs tensorflow-serving-api, and a server with the model of export_saved_model.py as "cartpole".
"""

import sys

import grpc
import gymnasium as gym
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

address = sys.argv[1] if len(sys.argv) > 1 else "localhost:8500"
service = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(address))

env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    request = predict_pb2.PredictRequest()
    request.model_spec.name = "cartpole"
    request.inputs["observation"].CopyFrom(tf.make_tensor_proto(observation[None]))
    response = service.Predict(request, timeout=30, wait_for_ready=True)
    action = tf.make_ndarray(response.outputs["action"])[0]
    observation, reward, terminated, truncated, _ = env.step(action)
    score, done = score + reward, terminated or truncated
print("Score:", score)
