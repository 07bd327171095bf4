"""A group of seeds in one process: a thread for each one's loop, and workers for environments."""

import contextlib
import threading
from collections.abc import Callable

from trimtab import backend, signals
from trimtab.envs.opening import open_envs
from trimtab.envs.source import Source, import_user_module, resolve
from trimtab.limits import available_memory
from trimtab.studies.jobs import Job
from trimtab.studies.units import Unit
from trimtab.training.buffers import buffer_for
from trimtab.training.group import Group, Lane
from trimtab.window import seen_spaces

_WORKERS_BYTES = 300 * 10**6  # The memory of the two processes that hold a seed's environments.
_USABLE = 0.8


def serve(whole: Unit, listener: signals.Listener, train: Callable[[Job, Lane], None]) -> None:
    """`train` raises nothing, and ends soon after the listener has heard a signal."""

    def member(job: Job, lane: Lane) -> None:
        try:
            train(job, lane)
        finally:
            lane.close()

    listener.waiting_for = "the seeds to end their steps and save"
    units = _within_memory(whole)
    with contextlib.suppress(signals.Interrupted):  # Each seed notices the signal itself.
        listener.reclaim()
    for unit in units:
        assert unit.seed_group
        group = Group(unit.seed_group, [job.seed for job in unit.jobs])
        lanes = ((job, Lane(group, job.seed)) for job in unit.jobs)
        threads = [threading.Thread(target=member, args=lane, daemon=True) for lane in lanes]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()


def _within_memory(unit: Unit) -> list[Unit]:
    first = unit.jobs[0]
    try:
        # The user's modules are imported here, since only the main thread may set signal handlers.
        for module in first.modules:
            import_user_module(module)
        source = resolve(first.env, first.options.get("env_kwargs"))
        if not unit.may_split:
            return [unit]
        width = _seeds_that_fit(first, source)
    except (Exception, SystemExit):
        return [unit]  # Each seed meets the same error, and reports it.
    groups = (unit.jobs[start : start + width] for start in range(0, len(unit.jobs), width))
    return [Unit(jobs, tuple(job.seed for job in jobs)) for jobs in groups]


def _seeds_that_fit(job: Job, source: Source) -> int:
    envs = open_envs(source, job.config.replace(num_workers=0), 1, 0)
    envs.close()
    seen = seen_spaces(envs.traits.spaces, job.config)
    on_device = buffer_for(job.config, seen, job.steps).footprint()
    on_host = _WORKERS_BYTES + on_device * (backend.device_name() == "cpu")
    room = backend.device_memory() / on_device, available_memory() / on_host
    return max(1, int(_USABLE * min(room)))
