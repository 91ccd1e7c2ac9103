"""Keras callbacks on a run, where an epoch is one row of metrics."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras.callbacks import Callback

_BATCH_HOOKS = "on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"


class StopAtReturn(Callback):
    """Stops `fit` once a return reaches `target`.

    Args:
        target: The score to reach.
        monitor: `"eval_return"`, which makes `fit` evaluate the policy, or `"episode_return"`.

    Example:
        agent.fit(callbacks=[StopAtReturn(475)])
    """

    def __init__(self, target: float, monitor: str = "eval_return") -> None:
        if monitor not in ("eval_return", "episode_return"):
            raise ValueError(
                f"monitor must be eval_return or episode_return. Received: {monitor!r}."
            )
        super().__init__()
        self.target = target
        self.monitor = monitor

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if logs and logs[self.monitor] >= self.target:
            self.model.stop_training = True


def _get_monitor(callback: Callback) -> str:
    """Returns the metric that a callback reacts to. Third-party ones often keep it private."""
    monitor = getattr(callback, "monitor", None) or getattr(callback, "_monitor", None)
    return monitor if isinstance(monitor, str) else ""


def _validate_callback(callback: Any) -> None:
    if not isinstance(callback, Callback):
        raise TypeError(f"callbacks must be Keras 3 callbacks. Received: {callback!r}.")

    def overrides(*hooks: str) -> bool:
        methods = {hook: getattr(callback, hook) for hook in hooks}
        return any(
            getattr(x, "__func__", x) is not getattr(Callback, k) for k, x in methods.items()
        )

    name = type(callback).__name__
    if isinstance(callback, keras.callbacks.BackupAndRestore):
        raise ValueError(f"{name} cannot restore the replay buffer. Pass run_dir= instead.")
    frequency = getattr(callback, "save_freq", getattr(callback, "update_freq", "epoch"))
    is_batch_only = overrides(*_BATCH_HOOKS) and not overrides("on_epoch_begin", "on_epoch_end")
    # `DivergedError` has the effect of `TerminateOnNaN`.
    if frequency != "epoch" or (is_batch_only and name != "TerminateOnNaN"):
        raise ValueError(
            f"{name} needs batch events, and fit has none, because many updates run in one call. "
            'Use on_epoch_end or a frequency of "epoch", and set log_interval.'
        )


class CallbackDispatcher:
    """Calls callbacks as `Model.fit` would, and keeps the `History`.

    Attributes:
        description: The callbacks' classes and numeric arguments, which equal scripts share.
        requires_evaluation: A callback monitors a metric of the periodic evaluation.

    """

    def __init__(
        self,
        callbacks: Sequence[Callback] | None,
        allow_agent_calls: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._callbacks = keras.tree.flatten(callbacks) if callbacks else []
        for callback in self._callbacks:
            _validate_callback(callback)
        self._allow_agent_calls = allow_agent_calls
        self.history = keras.callbacks.History()
        self.history.epoch = []
        self.description = repr(list(map(_describe_callback, self._callbacks)))
        self.requires_evaluation = any(_get_monitor(x).startswith("eval_") for x in self._callbacks)

    @property
    def is_stop_requested(self) -> bool:
        return bool(self._model.stop_training)

    def begin(self, model: keras.Model, optimizer: keras.Optimizer, epochs: int) -> None:
        """Callbacks see `optimizer` as `model.optimizer`."""
        self._model, self._optimizer = model, optimizer
        model.stop_training = False
        self.history.set_params(params := {"epochs": epochs, "steps": 1, "verbose": 0})
        self.history.set_model(self._model)
        self.dispatch("set_params", params)
        self.dispatch("set_model", self._model)
        self.dispatch("on_train_begin", {})

    def dispatch(self, event: str, *arguments: Any) -> None:
        with self._enter_callbacks():
            for callback in self._callbacks:
                getattr(callback, event)(*arguments)

    def end_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        """Callbacks may add to `logs`."""
        with self._enter_callbacks():
            for callback in self._callbacks:
                if isinstance(callback, keras.callbacks.TensorBoard):
                    # It uses the epoch as its x axis, and would plot NaN.
                    measured = {name: value for name, value in logs.items() if value == value}
                    callback.on_epoch_end(logs["step"], measured)
                # One NaN would permanently become the "best" value of a monitoring callback.
                elif not math.isnan(logs.get(_get_monitor(callback), 0)):
                    callback.on_epoch_end(epoch, logs)

    def append_history(self, epoch: int, logs: dict[str, float]) -> None:
        """Adds an epoch, with NaN where a metric is missing, so that all lists stay aligned."""
        columns, padding = self.history.history, [math.nan] * len(self.history.epoch)
        self.history.epoch.append(epoch)
        for name in logs | columns:
            columns.setdefault(name, padding.copy()).append(logs.get(name, math.nan))

    @contextlib.contextmanager
    def _enter_callbacks(self) -> Iterator[None]:
        # Setting `optimizer` this way bypasses Keras's attribute tracking, which would keep its
        # variables with the model.
        attributes = vars(self._model)
        previous_optimizer, attributes["optimizer"] = attributes.get("optimizer"), self._optimizer
        try:
            with self._allow_agent_calls():
                yield
        finally:
            del attributes["optimizer"]
            if previous_optimizer is not None:
                attributes["optimizer"] = previous_optimizer


def _describe_callback(callback: Callback) -> tuple[str, str, list[float]]:
    values = (vars(callback).get(name) for name in inspect.signature(type(callback)).parameters)
    numeric = [float(value) for value in values if isinstance(value, int | float)]
    return type(callback).__name__, _get_monitor(callback), numeric
