"""A curriculum: the goal starts near, and moves away as training goes on."""

import gymnasium as gym
import numpy as np

import trimtab

STEPS = 40_000


class Reach(gym.Env):
    """A point is rewarded only for touching a goal, so random moves rarely find a far one."""

    observation_space = gym.spaces.Box(-10, 10, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
    reach = 3.0

    def set_reach(self, reach: float) -> None:
        self.reach = reach

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle, self.steps = self.np_random.uniform(0, 2 * np.pi), 0
        self.to_goal = self.reach * np.array([np.cos(angle), np.sin(angle)], np.float32)
        return self.to_goal, {}

    def step(self, action):
        self.to_goal, self.steps = self.to_goal - 0.1 * action, self.steps + 1
        touched = bool(np.linalg.norm(self.to_goal) < 0.15)
        return self.to_goal, float(touched), touched, self.steps == 50, {"is_success": touched}


def curriculum(event: trimtab.Event) -> None:
    # It depends on the step alone, so it also sets a resumed run's environments right.
    reach = min(3.0, 0.2 + 4 * event.step / STEPS)
    event.call_envs("set_reach", reach)
    event.log("reach", reach)


def slow_down(event: trimtab.Event) -> None:
    if event.step >= 0.8 * STEPS:
        event.set(actor_lr=3e-4, critic_lr=3e-4)


# Evaluation has environments of its own, which keep the full reach.
run = trimtab.train(
    "sprint",
    Reach,
    STEPS,
    out="runs/curriculum",
    overwrite=True,
    log_every=800,
    callback=[curriculum, slow_down],
)
print(f"Success at the full reach: {run.evaluations[-1].metrics['is_success']:.0%}")
