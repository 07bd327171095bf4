"""The training loop: collect, then do whatever has become due. It knows no algorithm."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from trimtab.agents.policy import Policy
from trimtab.envs.batch import Envs
from trimtab.envs.episodes import mean_infos
from trimtab.errors import StorageError, diverged
from trimtab.evaluation import play
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Saved
from trimtab.signals import Interrupted, Listener
from trimtab.training.collector import Collector
from trimtab.training.controls import Controls
from trimtab.training.history import History
from trimtab.training.learner import Learner
from trimtab.training.progress import Progress
from trimtab.training.results import Callback, Event, Run
from trimtab.training.value_bias import ValueBias


def advance(learner: Learner, collector: Collector, last_step: int) -> None:
    """One step of every environment, or a whole chunk. A run may stop after any call."""
    while True:
        actions = learner._act(collector.observations, collector.first)
        learner._observe(collector.advance(actions))
        if learner.step >= last_step:
            return learner._flush()
        if not (learner._chunked and learner._pending):
            return None


def is_due(every: int, last: float, step: int) -> bool:
    """A period fires at the first chance at or after each of its multiples."""
    return every > 0 and step // every > last // every


@dataclass
class Loop:
    steps: int
    seed: int
    learner: Learner
    collector: Collector
    eval_envs: Envs | None
    value_bias: ValueBias | None
    history: History
    progress: Progress
    listener: Listener
    callbacks: list[Callback]
    on_save: Callable[[bool], None] | None
    started: float  # By `time.perf_counter`, less the time that the run had used before a resume.

    def __post_init__(self) -> None:
        self._config = self.learner.config  # For its periods, which nothing changes.
        self._diagnostics_every = getattr(self._config, "diagnostics_every", 0)
        self._controls = Controls(self.learner, self.collector.envs)
        self._saved_step = self._logged_step = 0
        self._logged_time = time.perf_counter()

    def start(self) -> None:
        """The first write. From here on there is something to save, so a signal waits for that."""
        self.listener.reclaim()
        if self.history.folder:
            self.listener.waiting_for = (
                f"{self.collector.envs.traits.name} to step, and the run to save"
            )
        self.history.start(self.learner.step, self.learner.config)

    def run(self) -> Run:
        learner, history = self.learner, self.history
        self.progress.start(learner.step)
        try:
            self.listener.check()
            self._do_what_is_due()  # A signal may have cut an evaluation short before a resume.
            while learner.step < self.steps and not self._controls.stopping:
                advance(learner, self.collector, self.steps)
                self._do_what_is_due()
                self.listener.check()
            # Saved first: the evaluation after an early stop is no part of the run's continuation.
            policy = self.save(last=True)
            if self._evaluation_is_due(last=True):
                history.log(learner.step, self._evaluate())
        except Interrupted:
            self.save()
            history.update(status="interrupted")
            if not history.replacing:
                self.progress.note(f"Interrupted. Saved at step {learner.step:,}.")
            raise
        except BaseException as error:
            self._record_failure(error)
            raise
        history.update(status="finished" if learner.step >= self.steps else "stopped")
        self.progress.update(learner.step, last=True)
        path, past = (
            history.folder.path if history.folder else None,
            (history.evaluations, history.diagnostics),
        )
        return Run(policy, learner.step, path, learner.config, *past)

    def _record_failure(self, error: BaseException) -> None:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        cause, settings = f"{type(error).__name__}: {error}", self.learner.config.to_dict()
        with contextlib.suppress(StorageError):
            self.history.update(status=status, error=cause, settings=settings)

    def _do_what_is_due(self) -> None:
        config, history, step = self._config, self.history, self.learner.step
        metrics: dict[str, float] = {}
        if is_due(config.log_every, self._logged_step, step):
            metrics |= self._training_metrics()
        diagnosed = history.diagnostics[-1]["step"] if history.diagnostics else 0
        if is_due(self._diagnostics_every, diagnosed, step):
            metrics |= self._diagnose()
        if self._evaluation_is_due(last=step >= self.steps):
            metrics |= self._evaluate()
        if metrics:
            history.log(step, metrics)
            if history.replacing and self.learner.metrics["updates"]:
                self.save()
            if self.callbacks and self._call_back(metrics):
                history.update(settings=self.learner.config.to_dict())
        due = is_due(config.checkpoint_every, self._saved_step, step)
        if due and history.checkpoints and step < self.steps:
            self.save()
        self.progress.update(step)

    def _call_back(self, metrics: dict[str, float]) -> bool:
        """Returns whether there is a change to record."""
        learner, evaluations = self.learner, self.history.evaluations
        latest, changes = evaluations[-1] if evaluations else None, len(learner._changes)
        event = Event(learner.step, latest, metrics, learner.policy, self._controls)
        with self._controls.open_to(event) as logged:
            for callback in self.callbacks:
                callback(event)
        if logged:
            self.history.log(event.step, logged)
        return len(learner._changes) > changes

    def _training_metrics(self) -> dict[str, float]:
        step, now, learned = self.learner.step, time.perf_counter(), self.learner.metrics
        metrics = {
            f"learner/{name}": float(learned[name]) for name in learned if learned["updates"]
        }
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise diverged(step, name)
        metrics["time/steps_per_second"] = (step - self._logged_step) / (now - self._logged_time)
        self._logged_step, self._logged_time = step, now
        if episodes := self.collector.finished:
            self.collector.finished = []
            metrics["train/return"] = fmean(episode.total_reward for episode in episodes)
            metrics["train/length"] = fmean(episode.length for episode in episodes)
            metrics |= {f"train/info/{key}": value for key, value in mean_infos(episodes).items()}
            if not self.history.evaluations:
                self.progress.latest_return = metrics["train/return"]
        return metrics

    def _diagnose(self) -> dict[str, float]:
        measured = self.learner._diagnostics()
        if self.value_bias:
            measured |= self.value_bias.measure(self.learner.policy)
        self.history.add_diagnostics(self.learner.step, measured)
        return {f"diagnostics/{name}": value for name, value in measured.items()}

    def _evaluation_is_due(self, last: bool) -> bool:
        evaluations, step = self.history.evaluations, self.learner.step
        before = evaluations[-1].step if evaluations else 0
        return self.eval_envs is not None and (
            is_due(self._config.eval_every, before, step) or (last and step > before)
        )

    def _evaluate(self) -> dict[str, float]:
        assert self.eval_envs is not None
        policy, episodes = self.learner.policy, self._config.eval_episodes
        played = play(policy, self.eval_envs, episodes, self.seed, each_step=self.listener.check)
        evaluation = dataclasses.replace(played, wall_time=time.perf_counter() - self.started)
        self.history.add_evaluation(evaluation, policy)
        self.progress.latest_return = evaluation.mean
        metrics = {
            "eval/return": evaluation.mean,
            "eval/return_std": evaluation.std,
            "eval/length": fmean(evaluation.lengths),
        }
        return metrics | {f"eval/info/{key}": value for key, value in evaluation.metrics.items()}

    def save(self, last: bool = False) -> Policy:
        """Write the policy and a checkpoint, as far as the run has a place for them.

        The first one after an update shows that the run works, so it replaces any earlier run.
        """
        policy, history, begun = self.learner.policy, self.history, time.perf_counter()
        self._saved_step = step = self.learner.step
        history.save_policy(policy)
        if history.checkpoints:
            named, metadata = history.snapshot()
            named |= arrays.nest("collector", self.collector.snapshot())
            named |= arrays.nest(
                "value_bias", self.value_bias.snapshot() if self.value_bias else {}
            )
            metadata["wall_time"] = begun - self.started
            self.learner._save(history.checkpoints, named, metadata)
        found = {*history.record.get("cautions", ()), *self.collector.envs.traits.cautions}
        checkpoint_step = step if history.checkpoints else None
        history.update(step=step, checkpoint_step=checkpoint_step, cautions=sorted(found))
        history.log(step, {"time/save_seconds": time.perf_counter() - begun})
        works = last or bool(self.learner.metrics["updates"])
        if works and history.replacing:
            history.commit(step)
        if self.on_save:
            self.on_save(works)
        return policy

    @property
    def has_called_envs(self) -> bool:
        return any("call_envs" in change for change in self.learner._changes)

    def restore(self, saved: Saved) -> bool:
        """Go back to a checkpoint. Returns whether every open episode was restored too."""
        learner, history = self.learner, self.history
        assert history.checkpoints is not None
        learner._restore(saved, history.checkpoints, history.record["changes"])
        history.restore(learner._spec, saved)
        if self.value_bias:
            self.value_bias.restore(arrays.under("value_bias", saved.named))
        if self.has_called_envs:  # The callbacks can do that again, before any episode begins.
            self._call_back({})
        cut = self.collector.restore(arrays.under("collector", saved.named))
        if cut.any():
            learner._cut_episodes(cut)
        self.started -= saved.metadata["wall_time"]
        self._saved_step = self._logged_step = learner.step
        return not cut.any()
