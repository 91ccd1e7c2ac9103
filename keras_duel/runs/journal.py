"""Makes a script that is run again end at the same step, however often it was stopped.

A new agent that continues a run is ahead of its script. Each `fit` call therefore counts its steps
from where the script stands, and the journal says where each earlier call really ended.
"""

from pydantic import BaseModel


class FitCall(BaseModel):
    """One call of `fit`.

    Attributes:
        stop: The step at which it returned; None if it was interrupted.
        stopped_by: A description of the callbacks, if one of them stopped it early.
    """

    start: int
    requested_stop: int
    stop: int | None = None
    stopped_by: str | None = None


class FitJournal:
    """The `fit` calls of a run.

    Attributes:
        lag: The steps by which the script is behind the agent's restored state.
    """

    def __init__(self, calls: list[FitCall], lag: int = 0) -> None:
        self.calls, self.lag = list(calls), lag

    def begin_call(self, current_step: int, requested_stop: int, callbacks: str) -> int:
        """Returns the step to train to. A call that is being repeated ends where it did before."""
        start, stop = current_step - self.lag, requested_stop
        for call in self.calls if self.lag else ():
            is_repeated = (call.start, call.requested_stop) == (start, requested_stop)
            if is_repeated and call is self.calls[-1] and current_step >= stop:
                call.stop = call.stop or current_step  # Interrupted after its last step.
            if is_repeated and call.stop is not None and call.stopped_by in (None, callbacks):
                stop = call.stop
        self.lag = max(current_step - max(stop, start), 0)
        if stop > current_step:
            self.calls = [call for call in self.calls if call.start < start]
            self.calls.append(FitCall(start=start, requested_stop=requested_stop))
        return stop

    def end_call(self, current_step: int, stopped_by: str | None) -> None:
        self.calls[-1].stop, self.calls[-1].stopped_by = current_step, stopped_by

    def skip_observed_steps(self, current_step: int, step_count: int) -> bool:
        """Returns whether the run already contains these steps, which the script observes again."""
        if not self.lag:
            return False
        position = current_step - self.lag
        next_start = min((x.start for x in self.calls if x.start >= position), default=position)
        is_repeated = position + step_count <= next_start
        self.lag -= step_count * is_repeated
        return is_repeated
