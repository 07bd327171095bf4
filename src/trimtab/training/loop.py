"""The training loop: collect, then do whatever has become due. It knows no algorithm."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from trimtab.agents.policy import Policy
from trimtab.config.budget import as_duration
from trimtab.envs.batch import Envs
from trimtab.envs.episodes import mean_infos
from trimtab.errors import StorageError, diverged
from trimtab.evaluation import play
from trimtab.metrics import INFO, LENGTH, RETURN, headline
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Saved
from trimtab.signals import Interrupted, Listener
from trimtab.training.checkup import Checkup
from trimtab.training.collector import Collector
from trimtab.training.controls import Controls
from trimtab.training.costs import Costs
from trimtab.training.deadline import Deadline
from trimtab.training.engine import Engine
from trimtab.training.history import History
from trimtab.training.progress import Progress
from trimtab.training.results import Callback, Event, Run
from trimtab.training.value_bias import ValueBias

# An environment step this slow takes as long as `frugal`'s updates for it.
_SLOW_STEP_SECONDS = 0.005
_STEPS_TO_JUDGE = 200


def advance(engine: Engine, collector: Collector, last_step: int, cutoff: float = math.inf) -> None:
    """One step of every environment, or a whole chunk. A run may stop after any call."""
    if engine.offline:
        return engine.update_offline(last_step)
    while True:
        first = collector.first
        new = collector.advance(engine.act(collector.observations, first))
        if collector.lost is not None:
            engine.cut_episodes(collector.lost)
        engine.observe(new, first, collector.infos)
        if engine.step >= last_step or time.perf_counter() >= cutoff:
            return engine.flush()
        if not (engine.chunked and engine.pending):
            return None


def equivalent(engine: Engine) -> dict[str, float]:
    """The `steps` and `updates_per_step` that would match this run without a time budget."""
    learning = engine.step - getattr(engine.config, "learning_starts", engine.step)
    if learning <= 0 or engine.offline or not (updates := engine.metrics["updates"]):
        return {"steps": engine.step}
    return {"steps": engine.step, "updates_per_step": float(f"{updates / learning:.4g}")}


def is_due(every: int, last: float, step: int) -> bool:
    """Whether a multiple of `every` lies after `last` and at or before `step`."""
    return every > 0 and step // every > last // every


@dataclass
class Loop:
    steps: int
    seconds: float | None
    seed: int
    engine: Engine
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
        self._config = self.engine.config  # Only for intervals such as log_every, which are fixed.
        self._diagnostics_every = getattr(self._config, "diagnostics_every", 0)
        self._controls = Controls(self.engine, self.collector.envs)
        self._saved_step = self._logged_step = 0
        self._logged_time = time.perf_counter()
        self._costs, self._complete = Costs(self.collector, self.eval_envs), False
        self._deadline: Deadline | None = None
        self._hinted = getattr(self._config, "updates_per_step", 1) >= 1

    def _elapsed(self) -> float:
        return time.perf_counter() - self.started

    def _is_default(self, setting: str) -> bool:
        return setting in self.history.record.get("defaults", ())

    def begin(self, init_from: Policy | None) -> None:
        """Start from step 0. Offline, the training environment is never touched."""
        self.engine.start(self.seed, init_from)
        if not self.engine.offline:
            self.collector.reset()

    def start(self) -> None:
        """Write the first files. From here on, a signal waits until the run has been saved."""
        self.listener.reclaim()
        if self.history.folder:
            self.listener.waiting_for = (
                f"{self.collector.envs.traits.name} to step, and the run to save"
            )
        self.history.start(self.engine.step, self.engine.config)
        if self.seconds:
            self._deadline, pacing = Deadline(self.seconds, self._elapsed), self.engine.pacing
            pacing.spent = self._deadline.spent
            pacing.balances = self.engine.chunked and self._is_default("updates_per_step")
            if self.engine.step:
                self._deadline.resumed()

    @property
    def _is_complete(self) -> bool:
        return self.engine.step >= self.steps or bool(self._deadline and self._deadline.passed)

    def _advance(self) -> None:
        engine, deadline = self.engine, self._deadline
        if deadline is None:
            return advance(engine, self.collector, self.steps)
        # Advance by at most a tenth of the time, so that the first cost estimates come early.
        soon = time.perf_counter() + deadline.seconds / 10
        advance(engine, self.collector, self.steps, min(deadline.cutoff, soon))
        # Two blocks of updates remain: the running one, and one for the steps collected meanwhile.
        last_updates = 2 * engine.pacing.job_seconds
        if not deadline.passed:
            deadline.expect(last_updates + self._evaluation_seconds() + 1.5 * self._costs.save)
        waiting = [
            name
            for name in ("random_steps", "learning_starts")
            if getattr(engine.config, name, 0) > engine.step and self._is_default(name)
        ]
        if waiting and deadline.warm_up_is_over:
            engine.end_warm_up(waiting)
            self.history.update(settings=engine.config.to_dict())

    @property
    def _pace(self) -> float:
        return self.engine.metrics.get("pace", 1.0)

    def _evaluation_seconds(self) -> float:
        return self._costs.evaluation(self._config.eval_episodes, self._config.eval_max_steps)

    def run(self) -> Run:
        engine, history = self.engine, self.history
        self.progress.start(engine.step, self._elapsed)
        try:
            self.listener.check()
            self._do_what_is_due()  # A signal may have cut an evaluation short before a resume.
            while not (self._complete or self._controls.stopping):
                self._advance()
                self._do_what_is_due()
                self.listener.check()
            # Save first, so that a resumed run omits the extra evaluation after an early stop.
            policy = self.save(last=True)
            if self._evaluation_is_due(last=True):
                history.log(engine.step, self._evaluate())
        except Interrupted:
            self.save()
            history.update(status="interrupted")
            if not history.replacing:
                self.progress.note(f"Interrupted. Saved at step {engine.step:,}.")
            raise
        except BaseException as error:
            self._record_failure(error)
            raise
        history.update(status="finished" if self._complete else "stopped")
        self.progress.update(engine.step, last=True)
        self._explain_lateness()
        path, past = (
            history.folder.path if history.folder else None,
            (history.evaluations, history.diagnostics),
        )
        return Run(policy, engine.step, path, engine.config, *past)

    def _explain_lateness(self) -> None:
        if self.seconds and (late := self._elapsed() - self.seconds) > max(1, self.seconds / 20):
            self.progress.note(
                f"The run ended {as_duration(late)} late: starting, compiling and one evaluation "
                "did not fit. Give it more time, or lower eval_episodes."
            )

    def _hint_at_frugal(self) -> None:
        if self._hinted or self.engine.step < _STEPS_TO_JUDGE:
            return
        if (seconds := self.collector.seconds_per_step) > _SLOW_STEP_SECONDS:
            self._hinted = True
            self.progress.note(
                f"A step takes {1000 * seconds:,.0f} ms. The agent frugal learns more from each."
            )

    def _record_failure(self, error: BaseException) -> None:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        cause, settings = f"{type(error).__name__}: {error}", self.engine.config.to_dict()
        with contextlib.suppress(StorageError):
            self.history.update(status=status, error=cause, settings=settings)

    def _do_what_is_due(self) -> None:
        config, history, step = self._config, self.history, self.engine.step
        metrics: dict[str, float] = {}
        self._complete = self._is_complete  # Read once, since the clock moves on.
        self._hint_at_frugal()
        if is_due(config.log_every, self._logged_step, step):
            metrics |= self._training_metrics()
        diagnosed = history.diagnostics[-1]["step"] if history.diagnostics else 0
        if is_due(self._diagnostics_every, diagnosed, step):
            metrics |= self._diagnose()
        if self._evaluation_is_due(last=self._complete):
            metrics |= self._evaluate()
        if metrics:
            history.log(step, metrics)
            if history.replacing and self.engine.metrics["updates"]:
                self.save()
            if self.callbacks and self._call_back(metrics):
                history.update(settings=self.engine.config.to_dict())
        due = is_due(config.checkpoint_every, self._saved_step, step)
        if due and history.checkpoints and not self._complete:
            self.save()
        self.progress.update(step)

    def _call_back(self, metrics: dict[str, float]) -> bool:
        """Returns whether there is a change to record."""
        engine, evaluations = self.engine, self.history.evaluations
        latest, changes = evaluations[-1] if evaluations else None, len(engine.changes)
        event = Event(engine.step, latest, metrics, engine.policy, self._controls)
        with self._controls.open_to(event) as logged:
            for callback in self.callbacks:
                callback(event)
        if logged:
            self.history.log(event.step, logged)
        return len(engine.changes) > changes

    def _training_metrics(self) -> dict[str, float]:
        step, now, learned = self.engine.step, time.perf_counter(), self.engine.metrics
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
            usual, _ = mean_infos(episodes)
            played = {
                RETURN: fmean(episode.total_reward for episode in episodes),
                LENGTH: fmean(episode.length for episode in episodes),
            } | {INFO + key: value for key, value in usual.items()}
            metrics |= {f"train/{name}": value for name, value in played.items()}
            if not self.history.evaluations:
                self.progress.latest = headline(played, self._config.metric)
        return metrics

    def _diagnose(self) -> dict[str, float]:
        measured = self.engine.diagnostics()
        if self.value_bias:
            measured |= self.value_bias.measure(self.engine.policy, self._pace)
        self.history.add_diagnostics(self.engine.step, measured)
        return {f"diagnostics/{name}": value for name, value in measured.items()}

    def _evaluation_is_due(self, last: bool) -> bool:
        evaluations, step = self.history.evaluations, self.engine.step
        before = evaluations[-1].step if evaluations else 0
        if self.eval_envs is None or step == before:
            return False
        due, deadline = is_due(self._config.eval_every, before, step), self._deadline
        if last or deadline is None:
            return last or due
        takes = self._evaluation_seconds()
        if self._is_default("eval_every"):
            due = deadline.evaluation_is_due(evaluations[-1].wall_time if evaluations else 0, takes)
        return due and deadline.has_room_for(takes)

    def _evaluate(self) -> dict[str, float]:
        assert self.eval_envs is not None
        policy, episodes = self.engine.policy, self._config.eval_episodes
        checkup = Checkup(policy, self.eval_envs.traits.spaces, self._pace)
        envs, check = self.eval_envs, self.listener.check
        played = play(policy, envs, episodes, self.seed, each_step=check, observer=checkup)
        evaluation = dataclasses.replace(played, wall_time=self._elapsed())
        self._costs.evaluated(played, played.wall_time)
        if self._deadline:
            self._deadline.evaluated(played.wall_time)
        self.history.add_evaluation(evaluation, policy)
        self.progress.latest = headline(evaluation._columns, self._config.metric)
        metrics = {f"eval/{name}": value for name, value in evaluation._columns.items()}
        return metrics | {"eval/return_std": evaluation.std} | checkup.metrics()

    def save(self, last: bool = False) -> Policy:
        """Write the policy if the run has a folder, and a checkpoint if those are on.

        The first save after an update shows that the run works, so it replaces any earlier run.
        """
        policy, history, begun = self.engine.policy, self.history, time.perf_counter()
        self._saved_step = step = self.engine.step
        history.save_policy(policy)
        if history.checkpoints:
            named, metadata = history.snapshot()
            named |= arrays.nest("collector", self.collector.snapshot())
            named |= arrays.nest(
                "value_bias", self.value_bias.snapshot() if self.value_bias else {}
            )
            metadata["wall_time"] = begun - self.started
            self.engine.save(history.checkpoints, named, metadata)
        found = {*history.record.get("cautions", ()), *self.collector.envs.traits.cautions}
        checkpoint_step = step if history.checkpoints else None
        if not history.record.get("repeatable", True):
            history.record["equivalent"] = equivalent(self.engine)
        history.update(step=step, checkpoint_step=checkpoint_step, cautions=sorted(found))
        self._costs.save = time.perf_counter() - begun
        history.log(step, {"time/save_seconds": self._costs.save})
        works = last or bool(self.engine.metrics["updates"])
        if works and history.replacing:
            history.commit(step)
        if self.on_save:
            self.on_save(works)
        return policy

    @property
    def has_called_envs(self) -> bool:
        return any("call_envs" in change for change in self.engine.changes)

    def restore(self, saved: Saved) -> bool:
        """Go back to a checkpoint. Returns whether every open episode was restored too."""
        engine, history = self.engine, self.history
        assert history.checkpoints is not None
        engine.restore(saved, history.checkpoints, history.record["changes"])
        history.restore(engine.spec, saved)
        if self.value_bias:
            self.value_bias.restore(arrays.under("value_bias", saved.named))
        if self.has_called_envs:  # Let callbacks repeat `call_envs` before any episode begins.
            self._call_back({})
        cut = np.zeros(0, bool)
        if not engine.offline:
            cut = self.collector.restore(arrays.under("collector", saved.named))
        if cut.any():
            engine.cut_episodes(cut)
        self.started -= saved.metadata["wall_time"]
        self._saved_step = self._logged_step = engine.step
        return not cut.any()
