"""public.txt lists all that later releases must keep. Add to it on purpose, and never take away."""

import argparse
import inspect
from pathlib import Path

import trimtab
from trimtab.cli import parser, setting_flags
from trimtab.config.presets import FAMILIES, PRESETS
from trimtab.studies.api import StudyRun
from trimtab.studies.design import BUILT_IN


def call(name, function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return f"{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def members(kind):
    bases = [base for base in kind.__mro__ if "trimtab" in base.__module__]
    names = {name for base in bases for name in (*vars(base), *inspect.get_annotations(base))}
    if kind in FAMILIES.values():
        names -= {field.name for field in kind._settings()}
    for name in sorted(names):
        if name == "__call__" or not name.startswith("_"):
            label, member = f"{kind.__name__}.{name}", getattr(kind, name, None)
            yield call(label, member) if inspect.isroutine(member) else label


def surface():
    for name, value in [*((n, getattr(trimtab, n)) for n in trimtab.__all__), ("", StudyRun)]:
        if inspect.isclass(value):
            yield from filter(None, [name, *members(value)])
            yield from [call(name, value)] if name == "Learner" else []
        else:
            yield call(name, value)
    settings = setting_flags.settings()
    for name, (_, declare) in parser._COMMANDS.items():
        declare(command := argparse.ArgumentParser(add_help=False))
        for action in command._actions:
            if action.dest not in settings:
                yield from (f"trimtab {name} {flag}" for flag in action.option_strings)
    for family, kind in FAMILIES.items():
        yield from (f"{family} setting {field.name}" for field in kind._settings())
    yield from (f"agent {name}" for name in PRESETS)
    yield from (f"study {name}" for name in BUILT_IN)


def test_the_public_surface_is_the_listed_one():
    assert set(surface()) == set(Path(__file__).with_name("public.txt").read_text().splitlines())
