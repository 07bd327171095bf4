"""Settings in a TOML file."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trimtab.errors import UsageError
from trimtab.paths import as_path

MAX_BYTES = 2**20


def read_settings(path: Path) -> dict[str, Any]:
    return by_setting_name(read_toml(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        path = as_path(path)
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over 1 MiB, too large for a settings file.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Words and counts like "200k" need quotes.'
        ) from error


def as_toml(value: Any) -> str:
    """Format a value as TOML. TOML has no null, so None becomes "auto", which settings accept."""
    if isinstance(value, Mapping):
        pairs = (f"{as_toml(str(key))} = {as_toml(inner)}" for key, inner in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, float):
        return repr(float(value))
    return json.dumps("auto" if value is None else value, ensure_ascii=False)


def by_setting_name(table: Mapping[str, Any], where: object) -> dict[str, Any]:
    """Names may be spelled as flags are, with `-` for `_`."""
    settings = {}
    for key, value in table.items():
        name = str(key).lower().replace("-", "_")
        if name in settings:
            raise UsageError(f"{where} sets {name} twice.")
        settings[name] = value
    return settings
