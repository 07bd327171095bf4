"""Records an environment's arguments so that they can be restored exactly, or not at all."""

import collections
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_SAME_IN_JSON = (type(None), bool, int, float, str, np.float64, np.str_)
_TUPLE, _PAIRS = "$tuple", "$dict"


def stored(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Record `kwargs` (None if JSON cannot hold them), and `typed_kwargs` if JSON alters them."""
    try:
        plain, typed = (json.loads(json.dumps(form)) for form in (kwargs, _tagged(dict(kwargs))))
    except (TypeError, ValueError, RecursionError):
        return {"kwargs": None}
    same = json.dumps(plain) == json.dumps(typed)
    return {"kwargs": plain} if same else {"kwargs": plain, "typed_kwargs": typed}


def restored(record: Mapping[str, Any]) -> dict[str, Any] | None:
    return _untagged(record["typed_kwargs"]) if "typed_kwargs" in record else record["kwargs"]


def same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two records have the same arguments. An older record may lack `typed_kwargs`."""
    key = "typed_kwargs" if "typed_kwargs" in first and "typed_kwargs" in second else "kwargs"
    return json.dumps(first[key], sort_keys=True) == json.dumps(second[key], sort_keys=True)


def _tagged(value: Any) -> Any:
    """Types are matched exactly: an enum or a named tuple would come back as its base."""
    kind = type(value)
    if kind in _SAME_IN_JSON:
        return value
    if kind in (list, tuple):
        items = [_tagged(item) for item in value]
        return items if kind is list else {_TUPLE: items}
    if kind not in (dict, collections.OrderedDict):
        raise TypeError(kind)
    if all(type(key) is str and key not in (_TUPLE, _PAIRS) for key in value):
        return {key: _tagged(item) for key, item in value.items()}
    return {_PAIRS: [[_tagged(key), _tagged(item)] for key, item in value.items()]}


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _TUPLE in value:
        return tuple(_untagged(value[_TUPLE]))
    if _PAIRS in value:
        return dict(_untagged(value[_PAIRS]))
    return {key: _untagged(item) for key, item in value.items()}
