"""LiteRT exports for LiteRT.js, which has LiteRT's kernels and a narrower signature."""

from keras_duel.deployment.litert import LiteRTExporter
from keras_duel.deployment.signature import restrict_to_32_bits
from keras_duel.inference.signature import Signature
from keras_duel.specs.environment import EnvironmentSpec


class LiteRTJsExporter(LiteRTExporter):
    runtime = "litert_js"

    def create_signature(self, env_spec: EnvironmentSpec) -> Signature:
        return restrict_to_32_bits(super().create_signature(env_spec), self.runtime)
