"""Records episodes as a GIF or an MP4, with no display."""

import collections
import contextlib
import copy
import errno
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from keras_duel.analysis.evaluation import SAFETY_STEP_LIMIT
from keras_duel.envs.atari import FRAME_SKIP
from keras_duel.envs.sequential_pool import get_mask_method
from keras_duel.specs.observations import MASK_KEY
from keras_duel.utils.files import write_atomically
from keras_duel.utils.imports import import_optional

# A GIF is assembled in memory.
MAX_GIF_FRAMES = 2_000


class RenderedStep(NamedTuple):
    """The rendered frame, the observation, and the mask if it is not in the observation."""

    frame: np.ndarray
    observation: Any
    mask: Any


class Recording(NamedTuple):
    """The episode that was played, and how many of its steps the file shows."""

    score: float
    length: int
    is_finished: bool
    recorded_length: int


def validate_options(output_path: Path, max_steps: int | None) -> None:
    if output_path.suffix.lower() not in (".gif", ".mp4"):
        raise ValueError(f"A recording's name must end in .gif or .mp4. Received: {output_path}.")
    if max_steps is not None and not 1 <= max_steps <= (
        MAX_GIF_FRAMES if output_path.suffix.lower() == ".gif" else max_steps
    ):
        raise ValueError(
            f"max_steps must be at least 1, and for a GIF at most {MAX_GIF_FRAMES:,}. Received: "
            f"{max_steps}. An MP4 may be of any length."
        )
    import_optional("imageio", "video")
    import_optional("imageio_ffmpeg", "video")


def record_episode(
    env: gym.Env,
    act: Callable[..., Any],
    output_path: Path,
    seed: int,
    max_steps: int | None,
    render_frames: Callable[[Iterator[RenderedStep]], Iterator[np.ndarray]] | None = None,
) -> Recording:
    """Records one episode of an `rgb_array` environment, or its first `max_steps` steps.

    Without `max_steps`, an episode that is too long for a GIF is still played to its end.
    """
    validate_options(output_path, max_steps)
    fps = 60 / FRAME_SKIP if hasattr(env.unwrapped, "ale") else env.metadata.get("render_fps") or 30
    is_gif = output_path.suffix.lower() == ".gif"
    options = {"duration": 1000 / fps, "loop": 0} if is_gif else {"fps": fps, "macro_block_size": 2}
    outcomes: list[tuple[float, bool]] = []
    steps = itertools.islice(
        _generate_steps(env, act, seed, outcomes), 1 + (max_steps or SAFETY_STEP_LIMIT)
    )
    recorded = itertools.islice(steps, 1 + MAX_GIF_FRAMES if is_gif else None)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(output_path) as temporary_path:
        with import_optional("imageio.v2", "video").get_writer(
            temporary_path, mode="I", **options
        ) as writer:
            for frame in render_frames(recorded) if render_frames else (x.frame for x in recorded):
                writer.append_data(frame)
        recorded_length = len(outcomes)
        if not is_gif:
            _verify_frame_count(temporary_path, 1 + recorded_length)
    collections.deque(steps, maxlen=0)
    return Recording(sum(x for x, _ in outcomes), len(outcomes), outcomes[-1][1], recorded_length)


def _verify_frame_count(path: Path, expected_count: int) -> None:
    """FFmpeg runs as a subprocess, and imageio ignores its failure, as on a full disk."""
    with contextlib.suppress(RuntimeError):
        if (
            import_optional("imageio_ffmpeg", "video").count_frames_and_secs(path)[0]
            == expected_count
        ):
            return
    raise OSError(errno.EIO, "the video is incomplete; check the free disk space")


def _generate_steps(
    env: gym.Env, act: Callable[..., Any], seed: int, outcomes: list[tuple[float, bool]]
) -> Iterator[RenderedStep]:
    observation, info = env.reset(seed=seed)
    mask_method, is_done = get_mask_method(env), False
    while True:
        if not isinstance(frame := env.render(), np.ndarray):
            raise ValueError(f'{env} must render images with render_mode="rgb_array".')
        mask = None if is_done else info.get(MASK_KEY, mask_method() if mask_method else None)
        # An environment may write into the same arrays again.
        yield copy.deepcopy(RenderedStep(frame, observation, mask))
        if is_done:
            return
        observation, reward, terminated, truncated, info = env.step(
            act(observation, action_mask=mask)
        )
        is_done = terminated or truncated
        outcomes.append((float(np.asarray(reward).item()), bool(is_done)))
