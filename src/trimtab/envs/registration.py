"""Which module registers a Gymnasium id. Another process must import it to find the id."""

import os
import re
import site
import sys
import sysconfig
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

_PACKAGES = {
    "gymnasium_robotics": r"Fetch[A-Z]|Hand[A-Z]|(Point|Ant)Maze|AdroitHand|FrankaKitchen",
    "highway_env": r"(highway|merge|roundabout|parking|intersection|racetrack)-",
    "minigrid": r"(MiniGrid|BabyAI)-",
    "panda_gym": r"Panda[A-Z]",
}
# Not recorded: the id's name is enough to find these, and `__main__` cannot be found at all.
_FOUND_BY_NAME = ("__main__", "ale_py", "gymnasium", "shimmy")


def known_package(env_id: str) -> str | None:
    """The package that probably provides an id that is not registered."""
    return next((name for name, ids in _PACKAGES.items() if re.match(ids, env_id)), None)


def registering_module(spec: EnvSpec) -> str | None:
    """Guess the module, since Gymnasium does not record it: a user's module that calls `register`
    with the id, or else the entry point's module, whose package registers the id on import."""
    call = re.compile(rf"""register\(\s*(id\s*=\s*)?["']{re.escape(spec.id)}["']""".encode())
    installed = (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        str(Path(__file__).parents[1]),
    )
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        own = file.endswith(".py") and not file.startswith(installed) and not name.startswith("__")
        if own and os.access(file, os.R_OK) and call.search(Path(file).read_bytes()):
            return name
    entry = spec.entry_point
    home = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None)
    return home if home and home.partition(".")[0] not in (*_FOUND_BY_NAME, "functools") else None
