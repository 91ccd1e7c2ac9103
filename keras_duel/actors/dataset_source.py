"""The source of experience of a run that learns from a dataset."""

from collections.abc import Callable

from keras_duel.actors.progress import Episode, Progress


class DatasetSource:
    """An `ExperienceSource` whose transitions are all in the replay buffer from the start.

    Its steps only pace the updates and the schedules.
    """

    can_fail, is_between_episodes = False, True

    def __init__(self, progress: Progress) -> None:
        self._progress, self.steps = progress, progress.steps
        self.lengths: list[int] = []
        self.unlogged_episodes: list[Episode] = []

    def begin_iteration(self) -> None:
        pass

    def collect(self, stop_step: int, on_step: Callable[[], object]) -> None:
        self.steps = self._progress.steps
        on_step()
        self.steps = max(self.steps, stop_step)

    def flush(self) -> None:
        self._progress.steps = self.steps

    def compute_exploration_rate(self) -> float:
        return float("nan")

    def pop_info_means(self) -> dict[str, float]:
        return {}
