"""The training loop: advance, then do whatever has become due."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from trimtab.agents.policy import Acting, Policy
from trimtab.envs.batch import Envs
from trimtab.envs.episodes import mean_infos
from trimtab.errors import StorageError, UsageError
from trimtab.evaluation import play
from trimtab.runs import arrays
from trimtab.runs.checkpoint import Checkpoints, Saved
from trimtab.signals import Interrupted, Listener
from trimtab.training.collector import Collector
from trimtab.training.diagnosis import Diagnosis
from trimtab.training.divergence import checked, diverged
from trimtab.training.engine import Engine
from trimtab.training.progress import Progress
from trimtab.training.recorder import Recorder
from trimtab.training.results import Event, Run


def is_due(every: int, last: float, step: int) -> bool:
    """A period fires at the first chance at or after each of its multiples."""
    return every > 0 and step // every > last // every


@dataclass
class Loop:
    steps: int
    seed: int
    acting: Acting
    collector: Collector
    engine: Engine
    eval_envs: Envs | None
    diagnosis: Diagnosis | None
    recorder: Recorder
    checkpoints: Checkpoints | None
    progress: Progress
    listener: Listener
    callback: Callable[[Event], object] | None
    on_save: Callable[[bool], None] | None
    started: float  # By `time.perf_counter`, less the time that the run had used before a resume.

    def __post_init__(self) -> None:
        self._config = self.acting.config
        self._stopping = False
        self._saved_step = self._logged_step = 0
        self._logged_time = time.perf_counter()

    def start(self) -> None:
        """The first write. From here on there is something to save, so a signal waits for that."""
        self.listener.reclaim()
        if self.recorder.folder:
            self.listener.waiting_for = (
                f"{self.collector.envs.traits.name} to step, and the run to save"
            )
        self.recorder.start(self.collector.step)

    def run(self) -> Run:
        collector, recorder = self.collector, self.recorder
        self.progress.start(collector.step)
        try:
            self.listener.check()
            self._do_what_is_due()  # A signal may have cut an evaluation short before a resume.
            while collector.step < self.steps and not self._stopping:
                self.engine.advance(self.steps)
                self._do_what_is_due()
                self.listener.check()
            # Saved first: the evaluation after an early stop is no part of the run's continuation.
            policy = self.save(last=True)
            if self._evaluation_is_due(last=True):
                recorder.log(collector.step, self._evaluate())
        except Interrupted:
            self.save()
            recorder.update(status="interrupted")
            if not recorder.replacing:
                self.progress.note(f"Interrupted. Saved at step {collector.step:,}.")
            raise
        except BaseException as error:
            self._record_failure(error)
            raise
        recorder.update(status="finished" if collector.step >= self.steps else "stopped")
        self.progress.update(collector.step, last=True)
        path = recorder.folder.path if recorder.folder else None
        return Run(
            policy, collector.step, path, self._config, recorder.evaluations, recorder.diagnostics
        )

    def _record_failure(self, error: BaseException) -> None:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        with contextlib.suppress(StorageError):
            self.recorder.update(status=status, error=f"{type(error).__name__}: {error}")

    def _do_what_is_due(self) -> None:
        config, recorder, step = self._config, self.recorder, self.collector.step
        metrics: dict[str, float] = {}
        if is_due(config.log_every, self._logged_step, step):
            metrics |= self._training_metrics()
        diagnosed = recorder.diagnostics[-1]["step"] if recorder.diagnostics else 0
        if self.diagnosis and is_due(self.diagnosis.every, diagnosed, step):
            measured = self.diagnosis.measure(step)
            recorder.add_diagnostics(step, measured)
            metrics |= {f"diagnostics/{name}": value for name, value in measured.items()}
        if self._evaluation_is_due(last=step >= self.steps):
            metrics |= self._evaluate()
        if metrics:
            recorder.log(step, metrics)
            if recorder.replacing and self.engine.metrics()["updates"]:
                self.save()
            if self.callback:
                latest = recorder.evaluations[-1] if recorder.evaluations else None
                self.callback(Event(step, latest, metrics, self._policy(), self._stop))
        if (
            step < self.steps
            and self.checkpoints
            and is_due(config.checkpoint_every, self._saved_step, step)
        ):
            self.save()
        self.progress.update(step)

    def _stop(self) -> None:
        self._stopping = True

    def _training_metrics(self) -> dict[str, float]:
        collector, now = self.collector, time.perf_counter()
        learned = self.engine.metrics()
        metrics = {
            f"learner/{name}": float(learned[name]) for name in learned if learned["updates"]
        }
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise diverged(collector.step, name)
        metrics["time/steps_per_second"] = (collector.step - self._logged_step) / (
            now - self._logged_time
        )
        self._logged_step, self._logged_time = collector.step, now
        if episodes := collector.finished:
            collector.finished = []
            metrics["train/return"] = fmean(episode.total_reward for episode in episodes)
            metrics["train/length"] = fmean(episode.length for episode in episodes)
            metrics |= {f"train/info/{key}": value for key, value in mean_infos(episodes).items()}
            if not self.recorder.evaluations:
                self.progress.latest_return = metrics["train/return"]
        return metrics

    def _evaluation_is_due(self, last: bool) -> bool:
        evaluations, step = self.recorder.evaluations, self.collector.step
        before = evaluations[-1].step if evaluations else 0
        return self.eval_envs is not None and (
            is_due(self._config.eval_every, before, step) or (last and step > before)
        )

    def _evaluate(self) -> dict[str, float]:
        assert self.eval_envs is not None
        policy = self._policy()
        played = play(
            policy,
            self.eval_envs,
            self._config.eval_episodes,
            self.seed,
            each_step=self.listener.check,
        )
        evaluation = dataclasses.replace(played, wall_time=time.perf_counter() - self.started)
        self.recorder.add_evaluation(evaluation, policy)
        self.progress.latest_return = evaluation.mean
        metrics = {
            "eval/return": evaluation.mean,
            "eval/return_std": evaluation.std,
            "eval/length": fmean(evaluation.lengths),
        }
        return metrics | {f"eval/info/{key}": value for key, value in evaluation.metrics.items()}

    def _policy(self) -> Policy:
        step = self.collector.step
        return Policy(self.acting, checked(step, self.engine.learner()).weights, step)

    def save(self, last: bool = False) -> Policy:
        """Write the policy and a checkpoint, as far as the run has a place for them.

        The first one after an update shows that the run works, so it replaces any earlier run.
        """
        policy, recorder = self._policy(), self.recorder
        begun = time.perf_counter()
        self._saved_step = step = self.collector.step
        recorder.save_policy(policy)
        if self.checkpoints:
            best, metadata = recorder.snapshot()
            learned, rings = self.engine.snapshot()
            named = arrays.nest("engine", learned) | arrays.nest("best", best)
            named |= arrays.nest("collector", self.collector.snapshot())
            if self.diagnosis:
                named |= self.diagnosis.snapshot()
            metadata |= {
                "step": step,
                "wall_time": begun - self.started,
                "spaces": self.acting.spaces.to_dict(),
            }
            self.checkpoints.save(named, metadata, rings)
        found = {*recorder.record.get("cautions", ()), *self.collector.envs.traits.cautions}
        checkpoint_step = step if self.checkpoints else None
        recorder.update(step=step, checkpoint_step=checkpoint_step, cautions=sorted(found))
        recorder.log(step, {"time/save_seconds": time.perf_counter() - begun})
        works = last or bool(self.engine.metrics()["updates"])
        if works and (folder := recorder.replacing):
            recorder.commit(step)
            if self.checkpoints:
                self.checkpoints.folder = folder.checkpoint
        if self.on_save:
            self.on_save(works)
        return policy

    def restore(self, saved: Saved) -> bool:
        """Go back to a checkpoint. Returns whether every open episode was restored too."""
        assert self.checkpoints is not None
        named, metadata = saved
        try:
            self.engine.restore(arrays.under("engine", named), self.checkpoints)
            self.recorder.restore(self.acting, arrays.under("best", named), metadata)
        except arrays.Misfit as error:
            raise UsageError(
                f"{self.checkpoints.state} does not fit run.json's settings or the network: "
                f"{error}."
            ) from error
        if self.diagnosis:
            self.diagnosis.restore(named)
        cut = self.collector.restore(arrays.under("collector", named))
        if cut.any():
            self.engine.cut_episodes(cut)
        self.started -= metadata["wall_time"]
        self._saved_step = self._logged_step = self.collector.step
        return not cut.any()
