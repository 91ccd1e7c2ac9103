// The dynamics of Gymnasium's CartPole-v1. A state is [position, velocity, angle, angular velocity].

export const TIME_STEP_SECONDS = 0.02;
export const MAX_STEPS = 500;

const MAX_POSITION = 2.4;
const MAX_ANGLE = (12 * Math.PI) / 180;
const GRAVITY = 9.8;
const FORCE = 10;
const POLE_LENGTH = 1;
const POLE_MASS = 0.1;
const TOTAL_MASS = 1.1;

export function sampleInitialState() {
  return Array.from({ length: 4 }, () => 0.1 * Math.random() - 0.05);
}

export function computeNextState([position, velocity, angle, angularVelocity], action) {
  const [sin, cos, halfLength] = [Math.sin(angle), Math.cos(angle), POLE_LENGTH / 2];
  const force = action === 1 ? FORCE : -FORCE;
  const thrust = (force + POLE_MASS * halfLength * angularVelocity ** 2 * sin) / TOTAL_MASS;
  const angularAcceleration =
    (GRAVITY * sin - cos * thrust) / (halfLength * (4 / 3 - (POLE_MASS * cos ** 2) / TOTAL_MASS));
  const acceleration = thrust - (POLE_MASS * halfLength * angularAcceleration * cos) / TOTAL_MASS;
  return [
    position + TIME_STEP_SECONDS * velocity,
    velocity + TIME_STEP_SECONDS * acceleration,
    angle + TIME_STEP_SECONDS * angularVelocity,
    angularVelocity + TIME_STEP_SECONDS * angularAcceleration,
  ];
}

export function isTerminal([position, , angle]) {
  return Math.abs(position) > MAX_POSITION || Math.abs(angle) > MAX_ANGLE;
}
