"""The roles of a table's columns."""

import difflib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from keras_duel.specs.table import normalize_label

#: The columns that are used for a role without being named.
DEFAULT_NAMES = {
    "terminated_column": ("terminated", "terminal", "done"),
    "truncated_column": ("truncated", "timeout"),
    "episode_id_column": ("episode_id", "episode", "trajectory_id"),
    "timestamp_column": ("timestamp",),
}
_REQUIRED_ROLES = "observation_columns", "action_column", "reward_column"


class TableColumns(NamedTuple):
    """The column arguments of `Agent.from_dataset`."""

    observation_columns: Any = None
    action_column: Any = None
    reward_column: Any = None
    terminated_column: Any = None
    truncated_column: Any = None
    episode_id_column: Any = None
    timestamp_column: Any = None
    next_observation_columns: Any = None
    action_mask_columns: Any = None

    def list_names(self) -> list[Hashable]:
        """Validates the arguments, and returns every column that they name."""
        if missing := [role for role in _REQUIRED_ROLES if not _list_role(getattr(self, role))]:
            raise ValueError(
                f"A table needs {', '.join(missing)}, as in: observation_columns=['stock', "
                "'region'], action_column='order', reward_column='profit'."
            )
        if not isinstance(self.action_mask_columns, Mapping | None):
            raise TypeError(
                "action_mask_columns must be a dict from an action to the column that says whether "
                f"it was allowed. Received: {self.action_mask_columns!r:.200}."
            )
        return [name for value in self for name in _list_role(value)]

    def resolve(self, header: list[Hashable]) -> Self:
        """Returns the table's own spelling of each name, and fills in `DEFAULT_NAMES`."""
        used = set(map(_normalize_name, self.list_names()))
        unused = {key: x for x in header if (key := _normalize_name(x)) not in used}
        roles: dict[str, Any] = {}
        for role, value in self._asdict().items():
            if value is None:
                value = next((unused[x] for x in DEFAULT_NAMES.get(role, ()) if x in unused), None)
            names = [_find_column(role, name, header) for name in _list_role(value)]
            if isinstance(value, Mapping):
                roles[role] = dict(zip(value, names, strict=True))
            elif role.endswith("column") and len(names) > 1:
                raise ValueError(f"{role} must be one column. Received: {value!r:.200}.")
            elif names:
                roles[role] = names if role.endswith("columns") else names[0]
        resolved = self._replace(**roles)
        resolved._check_observation_columns()
        return resolved

    def _check_observation_columns(self) -> None:
        names, next_names = self.observation_columns, self.next_observation_columns
        if len({*names, self.action_column, self.reward_column}) < len(names) + 2:
            raise ValueError(
                "observation_columns must be distinct, and known before the action is chosen, so "
                f"they exclude action_column and reward_column. Received: {names}."
            )
        if next_names and len(next_names) != len(names):
            raise ValueError(
                f"next_observation_columns must have a column for each of {names}, in that order. "
                f"Received: {next_names}."
            )


def _list_role(value: Any) -> list[Hashable]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [] if value is None else [value]
    return list(value)


def _normalize_name(name: Hashable) -> str:
    return normalize_label(str(name))


def _find_column(role: str, name: Hashable, header: list[Hashable]) -> Hashable:
    key = _normalize_name(name)
    matches = [x for x in header if x == name] or [x for x in header if _normalize_name(x) == key]
    if len(matches) > 1:
        raise ValueError(f"{role} names {name!r}, which matches each of {matches}. Rename one.")
    if not matches:
        similar = difflib.get_close_matches(key, list(map(_normalize_name, header)), n=1)
        raise ValueError(
            f"{role} names {name!r}, and the table's columns are {header!r:.500}."
            + (f" Did you mean {similar[0]!r}?" if similar else "")
        )
    return matches[0]
