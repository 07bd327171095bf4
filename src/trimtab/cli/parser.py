"""Declares the flags. Values stay text here, and get the same checks as Python arguments later."""

import argparse
import json
from pathlib import Path
from typing import Any, NoReturn

import trimtab
from trimtab.cli.setting_flags import add_settings
from trimtab.config.synonyms import suggest_setting
from trimtab.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="trimtab", description=trimtab.__doc__)
    parser.add_argument("--version", action="version", version=f"trimtab {trimtab.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, declare) in _COMMANDS.items():
        declare(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    arguments, unknown = parser.parse_known_args([_with_dashes(word) for word in words])
    if unknown:
        flags = commands.choices[arguments.command]._option_string_actions
        word = unknown[0].partition("=")[0]
        raise UsageError(f"Unknown argument {word}.{suggest_setting(word, flags)}")
    return arguments


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of those named flags that the user gave."""
    values = {name: getattr(arguments, name) for name in names}
    return {
        name: " ".join(v) if isinstance(v, list) else v
        for name, v in values.items()
        if v is not None
    }


def _with_dashes(word: str) -> str:
    """Accept --batch_size as a spelling of --batch-size."""
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(
            f"""expected a JSON object, such as '{{"mass": 2}}', not {text!r}"""
        )
    return value


def _environments(parser: argparse.ArgumentParser, *, recorded: bool, evaluation: bool) -> None:
    if recorded:
        parser.add_argument("--env", help="use this environment in place of the recorded one")
    parser.add_argument(
        "--env-kwargs", type=_json_object, metavar="JSON", help="the environment's arguments"
    )
    if evaluation:
        parser.add_argument("--eval-env", metavar="ENV", help="evaluate on this environment")
        parser.add_argument(
            "--eval-env-kwargs", type=_json_object, metavar="JSON", help="its arguments"
        )
        _watching(parser)


def _watching(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument(
        "--track", action="append", metavar="mlflow|wandb", help="send metrics to this tracker too"
    )


def _policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder or a policy file")
    parser.add_argument(
        "--which", choices=("latest", "best"), default="latest", help="which of a folder's policies"
    )


def _train(parser: argparse.ArgumentParser) -> None:
    parser.usage = "trimtab train AGENT ENV [options] [settings]"
    parser.add_argument("agent", help="a preset, such as sprint, td3 or ppo; see `trimtab agents`")
    parser.add_argument("env", help="a Gymnasium id, or module:function")
    parser.add_argument(
        "--steps",
        metavar="N",
        help="such as 200k or 1e6 (default: 1M, 10M with Atari settings, or with --time no limit)",
    )
    parser.add_argument("--time", metavar="TIME", help="end by then, such as 90s, 5m or 1h30m")
    parser.add_argument("--seed", metavar="N", help="(default: 0)")
    parser.add_argument("--out", metavar="FOLDER", help="(default: a new folder under runs/)")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="settings in TOML; flags override them"
    )
    parser.add_argument(
        "--init-from", metavar="RUN", help="start from this run's networks and normaliser"
    )
    _environments(parser, recorded=False, evaluation=True)
    many = _placement(parser, "several seeds")
    many.add_argument(
        "--seeds", metavar="N", help="train N seeds from --seed on, each into seed-<number>/"
    )
    add_settings(parser)


def _placement(parser: argparse.ArgumentParser, title: str) -> Any:
    group = parser.add_argument_group(title)
    group.add_argument("--jobs", metavar="N", help="processes at once (default: all that fit)")
    group.add_argument("--cpus", metavar="N", help="cores for each process (default: 1)")
    group.add_argument(
        "--gpus", metavar="X", help="a GPU, a share of one, or 0 (default: 1 if there is one here)"
    )
    group.add_argument(
        "--vmap", metavar="N", help="seeds in one program (default: 16 on a GPU, 1 on a CPU)"
    )
    group.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="a Ray cluster, as HOST:PORT or auto, for the runs, or for a single run's workers",
    )
    return group


def _study(parser: argparse.ArgumentParser) -> None:
    parser.usage = "trimtab study [STUDY] [options] [settings]"
    parser.add_argument(
        "study", nargs="?", help="a TOML file or a built-in study; none lists those"
    )
    parser.add_argument("--out", metavar="FOLDER", help="(default: runs/<the study's name>)")
    parser.add_argument("--dry-run", action="store_true", help="only list the runs")
    parser.add_argument("--overwrite", action="store_true", help="start every run afresh")
    _watching(parser)
    group = parser.add_argument_group("in place of the study's own")
    group.add_argument("--agents", nargs="+", metavar="AGENT")
    group.add_argument("--envs", nargs="+", metavar="ENV")
    group.add_argument("--seeds", metavar="N", help="how many seeds")
    group.add_argument("--seed", metavar="N", help="the first seed")
    group.add_argument("--steps", metavar="N", help="of every run")
    group.add_argument("--time", metavar="TIME", help="of every run, such as 5m")
    _placement(parser, "where to run")
    add_settings(parser)


def _tune(parser: argparse.ArgumentParser) -> None:
    parser.usage = "trimtab tune [FILE] [options] [settings]"
    parser.add_argument("search", nargs="?", help="a study's TOML file, with a [search] table")
    parser.add_argument("--out", metavar="FOLDER", help="(default: runs/<the file's name>)")
    parser.add_argument("--trials", metavar="N", help="in all (default: 40)")
    parser.add_argument("--finalists", metavar="N", help="trials to confirm (default: 3)")
    _score(parser)
    parser.add_argument(
        "--stop-early",
        action=argparse.BooleanOptionalAction,
        help="stop trials that lag behind the earlier ones (the default)",
    )
    _watching(parser)
    group = parser.add_argument_group("in place of the file's own")
    group.add_argument("--agent", help="the preset to tune")
    group.add_argument("--env", help="the environment to tune it on")
    group.add_argument("--seeds", metavar="N", help="how many fresh seeds confirm the result")
    group.add_argument("--seed", metavar="N", help="the first of them")
    group.add_argument("--steps", metavar="N", help="of every trial")
    group.add_argument("--time", metavar="TIME", help="of every trial, such as 1m")
    _placement(parser, "where to run")
    add_settings(parser)


def _score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--score",
        default="final",
        metavar="final|last|auc|best",
        help="a seed's score: the mean over the last 5%% of the steps (the default), the last "
        "evaluation, the mean over the whole curve, or the best point of the seeds' mean curve",
    )


def _comparison(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="folders that hold runs, CSV files of curves, or another tool's logs as LABEL=PATH",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="what is scored: return (the default), length, or an info value, such as is_success "
        "or crashed:max",
    )
    parser.add_argument("--lower-is-better", action="store_true", help="of that metric")
    parser.add_argument("--tag", metavar="NAME", help="what other tools' logs call the return")
    _score(parser)
    parser.add_argument("--at", metavar="STEP", help="compare at this step, not at the end")
    parser.add_argument("--baseline", metavar="AGENT", help="test against this agent only")
    parser.add_argument(
        "--difference", metavar="X", help="count the seeds needed to detect this difference"
    )
    parser.add_argument(
        "--range",
        nargs=3,
        action="append",
        default=[],
        metavar=("ENV", "LOW", "HIGH"),
        help="the returns that count as 0 and 1 across environments; give it for each",
    )


def _compare(parser: argparse.ArgumentParser) -> None:
    _comparison(parser)
    forms = parser.add_mutually_exclusive_group()
    helps = {name.lower(): f"print {name}" for name in ("JSON", "CSV", "Markdown", "LaTeX")}
    helps["curves"] = "print the curves themselves, as CSV that compare and report read"
    for name, help in helps.items():
        forms.add_argument(f"--{name}", dest="form", action="store_const", const=name, help=help)


def _report(parser: argparse.ArgumentParser) -> None:
    _comparison(parser)
    parser.add_argument(
        "--out", default="report.html", metavar="FILE", help="(default: report.html)"
    )
    parser.add_argument(
        "--figures", metavar="FOLDER", help="also write each figure here, as SVG, PDF and PNG"
    )
    parser.add_argument("--video", action="store_true", help="show each agent's best policy")


def _resume(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--steps", metavar="N", help="a new total, to extend the run")
    parser.add_argument("--time", metavar="TIME", help="a new total, such as 10m")
    parser.add_argument("--ray", metavar="ADDRESS", help="run the workers on this Ray cluster")
    _environments(parser, recorded=True, evaluation=True)
    add_settings(parser, resuming=True)


def _episodes(parser: argparse.ArgumentParser) -> None:
    _policy(parser)
    parser.add_argument("--episodes", default=10, metavar="N", help="(default: 10)")
    parser.add_argument("--seed", default=0, metavar="N", help="(default: 0)")
    parser.add_argument("--max-steps", metavar="N", help="cut episodes off after this many steps")
    parser.add_argument(
        "--sample",
        action=argparse.BooleanOptionalAction,
        help="draw actions from the policy (default: the run's eval_sample)",
    )
    _environments(parser, recorded=True, evaluation=False)


def _eval(parser: argparse.ArgumentParser) -> None:
    _episodes(parser)
    parser.add_argument("--num-envs", metavar="N", help="most environments to run at once")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help="film the first episode, as .mp4 or .gif"
    )
    parser.add_argument("--video-episodes", metavar="N", help="film so many, one after the other")
    parser.add_argument("--render", action="store_true", help="show the episodes in a window")


def _record(parser: argparse.ArgumentParser) -> None:
    _episodes(parser)
    parser.add_argument("--out", required=True, metavar="FOLDER", help="where the dataset goes")
    parser.add_argument("--overwrite", action="store_true", help="replace the dataset there")


def _export(parser: argparse.ArgumentParser) -> None:
    _policy(parser)
    parser.add_argument("file", help="the .onnx file to write")
    parser.add_argument(
        "--stack-frames",
        action="store_true",
        help="the file takes one frame, and stacks them itself",
    )


def _agents(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="show all settings of this agent")


_COMMANDS = {
    "train": ("Train an agent on an environment", _train),
    "resume": ("Continue or extend a run", _resume),
    "eval": ("Play episodes with a saved policy", _eval),
    "record": ("Write a saved policy's episodes as a Minari dataset", _record),
    "export": ("Write a policy as ONNX", _export),
    "study": ("Train agents × settings × environments × seeds", _study),
    "tune": ("Search for better settings, and confirm them on fresh seeds", _tune),
    "compare": ("Say which agent is better, and how sure that is", _compare),
    "report": ("Write curves and verdicts as one HTML file", _report),
    "agents": ("List the agents, or one agent's settings", _agents),
}
