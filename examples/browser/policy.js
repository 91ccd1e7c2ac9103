// Runs any export with target_runtime="litert_js". Nothing here is specific to CartPole.

import { loadAndCompile, loadLiteRt, Tensor } from "@litertjs/core";

const ARRAY_TYPES = { float32: Float32Array, int32: Int32Array, uint8: Uint8Array };

let runtimeLoaded;

/**
 * Loads the .tflite file at `url`, and the manifest beside it.
 *
 * `run` takes one observation as flat arrays by input name, and resolves to flat arrays by output
 * name: `action`, `q_values` and, for a dueling model, `value` and `advantage`.
 */
export async function loadPolicy(url) {
  const response = await fetch(`${url}.json`);
  if (!response.ok) throw new Error(`${url}.json is missing (HTTP ${response.status}).`);
  const manifest = await response.json();
  if (manifest.runtime?.name !== "litert_js") {
    throw new Error(`${url} must be exported with target_runtime="litert_js".`);
  }
  await (runtimeLoaded ??= loadLiteRt(import.meta.resolve("@litertjs/core/wasm/")));
  const model = await loadAndCompile(url, { accelerator: "wasm" });

  async function run(arrays) {
    const inputs = {};
    let outputs = {};
    try {
      for (const [name, { dtype, shape }] of Object.entries(manifest.inputs)) {
        inputs[name] = new Tensor(ARRAY_TYPES[dtype].from(arrays[name]), shape);
      }
      outputs = await model.run(inputs);
      return Object.fromEntries(
        Object.entries(outputs).map(([name, tensor]) => [name, [...tensor.toTypedArray()]]),
      );
    } finally {
      // Tensors live in WebAssembly memory, which is not garbage collected.
      for (const tensor of [...Object.values(inputs), ...Object.values(outputs)]) tensor.delete();
    }
  }

  return { manifest, run };
}
