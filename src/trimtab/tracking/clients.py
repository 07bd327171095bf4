"""One interface to MLflow and Weights & Biases. Their environment variables choose the server."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import filelock

from trimtab.text import as_label

_PROJECT = "trimtab"
_MLFLOW_BATCH, _MLFLOW_PARAMS, _MLFLOW_LONGEST = 1000, 100, 250


class Client(Protocol):
    """Creating a client opens the run's entry in the tracker, or continues an existing one."""

    where: str

    def log(self, rows: list[dict[str, Any]]) -> None:
        """Send the rows, and remove those that were sent from the list."""

    def end(self, status: str, files: Sequence[Path] | None) -> None: ...


class MLflow:
    def __init__(self, entry: Mapping[str, Any]):
        # MLflow's own retries take minutes, and the relay retries anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        import mlflow

        self._entities, uri = mlflow.entities, mlflow.get_tracking_uri()
        # A study's runs would all create a local database at once.
        local = uri.startswith("sqlite:///")
        with filelock.FileLock(f"{uri[10:]}.lock") if local else contextlib.nullcontext():
            self._client = mlflow.MlflowClient()
            run = self._open(entry)
        self._id = run.info.run_id
        self.where = f"run {self._id}"
        self._client.update_run(self._id, status="RUNNING")
        settings = {
            _for_mlflow(k): as_label(v)[:_MLFLOW_LONGEST] for k, v in entry["settings"].items()
        }
        had = run.data.params
        new = [self._entities.Param(name, settings[name]) for name in settings if name not in had]
        for start in range(0, len(new), _MLFLOW_PARAMS):
            self._client.log_batch(self._id, params=new[start : start + _MLFLOW_PARAMS])
        for name, value in settings.items():
            if had.get(name, value) != value:  # A parameter can never change.
                self._client.set_tag(self._id, f"resumed_with.{name}", value)

    def _open(self, entry: Mapping[str, Any]) -> Any:
        client, name = self._client, os.environ.get("MLFLOW_EXPERIMENT_NAME") or _PROJECT
        if not (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            known = client.get_experiment_by_name(name)
            number = known.experiment_id if known else client.create_experiment(name)
        tags = {"trimtab.id": entry["id"], "trimtab.group": entry["group"]}
        found = client.search_runs([number], f"tags.`trimtab.id` = '{entry['id']}'")
        return found[0] if found else client.create_run(number, tags=tags, run_name=entry["name"])

    def log(self, rows: list[dict[str, Any]]) -> None:
        while rows:
            count = max(
                1, _MLFLOW_BATCH // max(len(row["metrics"]) for row in rows[:_MLFLOW_BATCH])
            )
            points = [
                self._entities.Metric(
                    _for_mlflow(name), value, int(1000 * row["time"]), row["step"]
                )
                for row in rows[:count]
                for name, value in row["metrics"].items()
            ]
            self._client.log_batch(self._id, metrics=points)
            del rows[:count]

    def end(self, status: str, files: Sequence[Path] | None) -> None:
        ends = {"failed": "FAILED", "finished": "FINISHED", "stopped": "FINISHED"}
        try:
            for file in files or ():
                self._client.log_artifact(self._id, str(file))
        finally:
            self._client.set_terminated(self._id, ends.get(status, "KILLED"))


def _for_mlflow(name: str) -> str:
    """MLflow allows few special characters in a name, and nothing that reads as another path."""
    parts = (re.sub(r"[^\w .-]|^\.|^$", "_", part) for part in name.replace(":", ".").split("/"))
    return "/".join(parts)[:_MLFLOW_LONGEST]


class WeightsAndBiases:
    def __init__(self, entry: Mapping[str, Any]):
        import wandb

        self._run = run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or _PROJECT,
            id=entry["id"],
            resume="allow",
            name=entry["name"],
            group=os.environ.get("WANDB_RUN_GROUP") or entry["group"][:128],
            settings=wandb.Settings(console="off", init_timeout=30),
        )
        run.config.update(entry["settings"], allow_val_change=True)
        # W&B's own step may never decrease, but ours does when a run goes back to a checkpoint.
        run.define_metric("*", step_metric="step")
        self.where = str(Path(run.dir).parent) if run.offline else str(run.url)

    def log(self, rows: list[dict[str, Any]]) -> None:
        while rows:
            self._run.log(rows[0]["metrics"] | {"step": rows[0]["step"]})
            del rows[0]

    def end(self, status: str, files: Sequence[Path] | None) -> None:
        for file in files or ():  # Copy them: `save` only links, and offline runs upload later.
            self._run.save(shutil.copy(file, self._run.dir), self._run.dir, policy="now")
        self._run.summary["status"] = status
        self._run.finish(exit_code=int(status not in ("finished", "stopped")))


CLIENTS: dict[str, Callable[[Mapping[str, Any]], Client]] = {
    "mlflow": MLflow,
    "wandb": WeightsAndBiases,
}
