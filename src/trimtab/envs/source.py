"""Turns the user's id, function or instance into a way of making the environment."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from trimtab.envs import arguments, quirks, registration, rendering
from trimtab.envs.batch import blaming
from trimtab.errors import UsageError, import_extra, suggest

ENVPOOL = "envpool/"


@dataclass(frozen=True)
class Source:
    """Exactly one of `spec`, `factory`, `instance` and `pool` says where environments come from."""

    name: str
    importable: bool  # Whether another process could find it by that name.
    kwargs: dict[str, Any] = field(default_factory=dict)
    spec: gym.envs.registration.EnvSpec | None = None
    factory: Callable[..., Any] | None = None
    instance: Any = None
    pool: str | None = None
    module: str | None = None  # The module that registers the id, if the name does not include it.
    _stored: dict[str, Any] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Store the arguments now, since an environment may change them later.
        object.__setattr__(self, "_stored", arguments.stored(self.kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle calls `_blank` before it reads the fields, whose spec would import dm_control."""
        return _blank, (self.spec.namespace if self.spec else None,), vars(self)

    def record(self) -> dict[str, Any]:
        """What a run stores in order to find the environment again."""
        importable = self.importable and self._stored["kwargs"] is not None
        module = {"module": self.module} if self.module else {}
        return {"name": self.name, **self._stored, "importable": importable, **module}

    def make(self, *, render: bool, image_size: int | None, defaults: Mapping[str, Any]) -> Any:
        """A single or a vector environment.

        `image_size` is a hint for renderers that take one. `defaults` are arguments for an id.
        """
        if render:
            rendering.choose_renderer()
        with quirks.quietly(), blaming(self.name, "while it was made"):
            if self.spec:
                extra = rendering.render_kwargs(self.spec, image_size) if render else {}
                return self._from_spec(self.spec, {**extra, **defaults, **self.kwargs})
            env = self.factory(**self.kwargs) if self.factory else self.instance
            if not _is_env(env):
                raise UsageError(
                    f"{self.name} must return a Gymnasium environment, with reset, step and both "
                    f"spaces; it returned {env!r:.80}."
                )
        return env

    def _from_spec(self, spec: gym.envs.registration.EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
        try:
            # We check every step ourselves, and accept more than Gymnasium's checker does.
            return gym.make(spec, **{"disable_env_checker": True, **kwargs})
        except gym.error.DependencyNotInstalled as error:
            raise UsageError(f"Cannot make {self.name}: {error}") from error
        except ImportError as error:
            if getattr(spec.entry_point, "__module__", None) != "gymnasium.envs":
                raise
            # Gymnasium keeps the ids of retired tasks, which older papers name.
            newest = _newest(spec.id.rpartition("-v")[0])
            hint = f" Its newest version is {newest}." if newest != spec.id else ""
            raise UsageError(f"Cannot make {self.name}: {error}{hint}") from error
        except TypeError as error:
            for key in kwargs:
                if f"unexpected keyword argument {key!r}" in str(error):
                    raise UsageError(f"{self.name} takes no argument {key!r}.") from error
            raise


def _blank(namespace: str | None) -> Source:
    if namespace == "dm_control":
        _import_dm_control()
    return object.__new__(Source)


def _import_dm_control() -> None:
    """Left alone, dm_control turns on every DeprecationWarning, and Shimmy prints a line about
    the locomotion tasks if labmaze is missing."""
    rendering.choose_renderer()
    with quirks.quietly(), contextlib.redirect_stdout(None):
        import_extra("dm_control", "dm-control")
        import_extra("shimmy", "dm-control")


def resolve(env: Any, kwargs: Mapping[str, Any] | None = None) -> Source:
    if not isinstance(kwargs, Mapping | None):
        raise UsageError(
            f'env_kwargs must map names to values, as in {{"mass": 2}}; got {kwargs!r}.'
        )
    kwargs = dict(kwargs or {})
    if isinstance(env, Source):
        return env
    if isinstance(env, str):
        return _by_name(env.strip(), kwargs)
    if not isinstance(env, type) and _is_env(env):
        if kwargs:
            raise UsageError("env_kwargs cannot be applied to an environment that already exists.")
        return Source(type(getattr(env, "unwrapped", env)).__name__, False, instance=env)
    if callable(env):
        module, name = (
            getattr(env, "__module__", ""),
            getattr(env, "__qualname__", type(env).__name__),
        )
        importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is env
        return _from_factory(f"{module}:{name}" if importable else name, importable, env, kwargs)
    raise UsageError(
        "The environment must be a Gymnasium id, 'module:name', or a function that returns a "
        f"Gymnasium environment; got {env!r:.80}."
    )


def _is_env(env: Any) -> bool:
    return all(
        hasattr(env, name) for name in ("reset", "step", "observation_space", "action_space")
    )


def _from_factory(
    name: str, importable: bool, factory: Callable[..., Any], kwargs: dict[str, Any]
) -> Source:
    try:
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise UsageError(f"env_kwargs do not fit {name}: {error}.") from None
    return Source(name, importable, kwargs, factory=factory)


def _by_name(name: str, kwargs: dict[str, Any]) -> Source:
    module_name, _, env_id = name.rpartition(":")
    candidates: list[str] = []
    if module_name:
        module = import_user_module(module_name)
        if callable(factory := getattr(module, env_id, None)):
            return _from_factory(name, True, factory, kwargs)
        candidates = [key for key, value in vars(module).items() if callable(value)]
    if env_id.startswith(ENVPOOL):
        task, tasks = (
            env_id.removeprefix(ENVPOOL),
            import_extra("envpool", "envpool").list_all_envs(),
        )
        if task not in tasks:
            raise UsageError(f"EnvPool has no environment {task!r}.{suggest(task, tasks)}")
        return Source(name, True, kwargs, pool=task)
    if env_id.startswith("dm_control/"):
        _import_dm_control()
    if env_id not in gym.registry and (env_id.upper().startswith("ALE/") or "Frameskip" in env_id):
        import_extra("ale_py", "atari")
    if env_id not in gym.registry:
        if (newest := _newest(env_id)) is None:
            if os.path.isfile(f"{(stem := name.removesuffix('.py'))}.py"):
                raise UsageError(
                    f"Name a function in {stem}.py too, as in {stem.replace('/', '.')}:make_env."
                )
            if (package := registration.known_package(env_id)) and package not in sys.modules:
                raise UsageError(
                    f"Unknown environment {name!r}. If it is from the package {package}, install "
                    f"that, and name it as {package}:{env_id}."
                )
            raise UsageError(
                f"Unknown environment {name!r}.{suggest(env_id, [*gym.registry, *candidates])} "
                "Name your own as module:function or module:Id-v0."
            )
        name, env_id = name.removesuffix(env_id) + newest, newest
    spec = gym.registry[env_id]
    home = None if module_name else registration.registering_module(spec)
    return Source(name, True, kwargs, spec=spec, module=home)


def _newest(name: str) -> str | None:
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    return max(versions, key=lambda spec: spec.version or 0).id if versions else None


def import_user_module(name: str) -> Any:
    if not all(part.isidentifier() for part in name.split(".")) or name.endswith(".py"):
        raise UsageError(
            f"{name!r} is no module name. For make_env in robots/arm.py, write robots.arm:make_env."
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        with blaming(name, "while its module was imported"):
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and an import of its own failed.
        raise UsageError(f"No module {name!r} is installed or in the current folder.") from None
