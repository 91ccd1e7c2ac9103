"""The versions of the packages that wrote a file."""

import importlib.metadata
import platform


def get_versions(*extra_packages: str) -> dict[str, str]:
    packages = "keras-duel", "tensorflow", "keras", "gymnasium", "ale-py", "numpy", *extra_packages
    versions = {name: importlib.metadata.version(name) for name in packages}
    return versions | {"python": platform.python_version()}
