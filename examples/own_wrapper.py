"""Your own wrapper: any Gymnasium wrapper, applied in the function that makes the environment."""

import gymnasium as gym

import trimtab


class Upright(gym.Wrapper):
    """Charges for torque, and reports metrics that Trimtab logs and averages."""

    def __init__(self, env: gym.Env, price: float):
        super().__init__(env)
        self.price = price

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        torque = abs(action[0])
        info |= {"torque": torque, "is_success": observation[0] > 0.95}
        return observation, reward - self.price * torque, terminated, truncated, info


def make_env(price: float = 0.1) -> gym.Env:
    return Upright(gym.make("Pendulum-v1"), price)


if __name__ == "__main__":
    # The wrapper is harmless to replay, which lets a resumed run continue exactly.
    run = trimtab.train(
        "sac", make_env, 1_000, env_kwargs={"price": 0.2}, replayable=True, hidden=(64, 64)
    )
    print(run.evaluations[-1].metrics)
