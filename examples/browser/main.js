// Plays CartPole in real time, and displays the policy's value and advantages at each step.

import * as cartpole from "./cartpole.js";
import { loadPolicy } from "./policy.js";

const DISTURBANCE_RADIANS_PER_SECOND = 0.8;

const getElement = (id) => document.getElementById(id);

let state, values, isPaused = false;

function startEpisode() {
  state = cartpole.sampleInitialState();
  values = [];
}

function render({ action: [action], value: [value], advantage }) {
  const [position, , angle] = state;
  getElement("cart").setAttribute("transform", `translate(${position} 0)`);
  getElement("pole").setAttribute("transform", `rotate(${(angle * 180) / Math.PI})`);
  getElement("step").textContent = values.length;
  getElement("value").textContent = value.toFixed(2);

  const low = Math.floor(Math.min(...values));
  const high = Math.floor(Math.max(...values)) + 1;
  const points = values.map((x, step) => `${step},${(100 * (high - x)) / (high - low)}`);
  getElement("value-curve").setAttribute("points", points.join(" "));
  getElement("value-range").textContent = `This episode, on a scale from ${low} to ${high}`;

  document.querySelectorAll(".action").forEach((row, index) => {
    // Advantages range from hundredths to tens, so the bar saturates smoothly.
    const width = 50 * (1 - 1 / (1 + Math.abs(advantage[index])));
    const left = advantage[index] < 0 ? 50 - width : 50;
    Object.assign(row.querySelector(".bar").style, { left: `${left}%`, width: `${width}%` });
    row.querySelector(".number").textContent = advantage[index].toFixed(3);
    row.classList.toggle("selected", index === action);
  });
}

async function playStep(policy) {
  const outputs = await policy.run({ observation: state });
  values.push(outputs.value[0]);
  render(outputs);
  state = cartpole.computeNextState(state, outputs.action[0]);
  if (cartpole.isTerminal(state) || values.length === cartpole.MAX_STEPS) {
    getElement("last-return").textContent = values.length;
    startEpisode();
  }
}

getElement("pause").onclick = ({ target }) => {
  isPaused = !isPaused;
  target.textContent = isPaused ? "Resume" : "Pause";
};
getElement("restart").onclick = startEpisode;
getElement("disturb-left").onclick = () => (state[3] -= DISTURBANCE_RADIANS_PER_SECOND);
getElement("disturb-right").onclick = () => (state[3] += DISTURBANCE_RADIANS_PER_SECOND);
startEpisode();

try {
  const policy = await loadPolicy("cartpole.tflite");
  const { size, quantize } = policy.manifest.check;
  getElement("status").textContent =
    `A ${Math.round(size / 1000)} kB ${quantize ?? "float32"} policy, running in LiteRT.js.`;
  while (true) {
    const tick = new Promise((resolve) => setTimeout(resolve, 1000 * cartpole.TIME_STEP_SECONDS));
    if (!isPaused) await playStep(policy);
    await tick;
  }
} catch (error) {
  getElement("status").textContent = `The policy could not run: ${error.message}`;
  throw error;
}
