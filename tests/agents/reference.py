"""The family's equations once more, in float64 NumPy, sharing no code with the learner."""

import numpy as np
from scipy import special, stats


def forward(net, x, action=None, action_layer=0, training=False):
    def batch_norm(name, x):
        if name not in net.params:
            return x
        running = net.state[name]
        mean, variance = (
            (x.mean(0), x.var(0)) if training else (running["mean"], running["variance"])
        )
        return (x - mean) / np.sqrt(variance + 1e-5) * net.params[name]["scale"] + net.params[name][
            "bias"
        ]

    x, i = batch_norm("input_batch_norm", x), 0
    while dense := net.params.get(f"dense{i}"):
        if action is not None and i == action_layer:
            x = np.hstack([x, action])
        x = batch_norm(f"dense{i}_batch_norm", x @ dense["weight"] + dense["bias"])
        if norm := net.params.get(f"dense{i}_layer_norm"):
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = x * norm["scale"] + norm["bias"]
        x, i = np.maximum(x, 0), i + 1
    return x @ net.params["output"]["weight"] + net.params["output"]["bias"]


class Reference:
    def __init__(self, config, state, batch, noise):
        self.c, self.weights, self.slow, self.batch, self.noise = (
            config,
            state.weights,
            state.targets,
            batch,
            noise,
        )
        self.alpha = {"none": 0, "fixed": config.alpha, "learned": np.exp(self.weights.log_alpha)}[
            config.entropy
        ]
        self.s, self.s2 = batch.observations["observation"], batch.next_observations["observation"]
        if config.normalize_observations:
            _, mean, variance, tails = self.weights.normalizer["observation"]
            if config.normalize_tails:
                variance = variance * np.maximum(tails[1] / 3, 1) ** 2
            self.s, self.s2 = (
                np.clip((x - mean) / np.sqrt(variance), -10, 10) for x in (self.s, self.s2)
            )
        self.factor = config.reward_scale
        if config.normalize_rewards:
            scale = self.weights.return_scale
            self.factor /= max(np.sqrt(scale.moments.variance[0]), scale.peak / 4)

    def q(self, critic, s, a, training=False):
        return self.value(self.outputs(critic, s, a, training))

    def outputs(self, critic, s, a, training):
        return forward(critic, s, self.c.action_scale * a, self.c.action_layer, training)

    def support(self):
        return self.c.reward_scale * np.linspace(-5, 5, self.c.bins)

    def value(self, outputs):
        return special.softmax(outputs, 1) @ self.support() if self.c.bins else outputs[:, 0]

    def loss(self, outputs, y):
        if not self.c.bins:
            return np.mean((outputs[:, 0] - y) ** 2)
        z = self.support()
        wanted = stats.norm.pdf(z[None], np.clip(y, z[0], z[-1])[:, None], 0.75 * (z[1] - z[0]))
        wanted /= wanted.sum(1, keepdims=True)
        return -np.mean(np.sum(wanted * special.log_softmax(outputs, 1), 1))

    def pi(self, actor, s, training=False):
        outputs = forward(actor, s, training=training)
        if self.c.policy == "deterministic":
            return np.tanh(outputs), np.zeros(len(s))
        mean, log_sigma = np.hsplit(outputs, 2)
        sigma = np.exp(np.clip(log_sigma, -20, 2))
        raw = mean + sigma * self.noise
        return np.tanh(raw), (stats.norm.logpdf(raw, mean, sigma) + 2 * np.log(np.cosh(raw))).sum(1)

    def soft_value(self, actor, critics, s):
        c = self.c
        a, log_prob = self.pi(actor, s)
        if c.target_smoothing:
            a = np.clip(
                a + np.clip(c.smoothing_sigma * self.noise, -c.smoothing_clip, c.smoothing_clip),
                -1,
                1,
            )
        return (
            np.min([self.q(critic, s, a) for critic in critics], 0)
            - c.entropy_in_target * self.alpha * log_prob
        )

    def targets(self):
        c = self.c
        actors = (self.slow if c.target_actor else self.weights).actors
        valuing = self.slow if c.target_critic else self.weights
        if c.value_network:
            values = [self.value(forward(valuing.values[0], self.s2))] * c.critics
        elif c.critic_target == "crossed":
            values = [
                self.soft_value(actors[0], [valuing.critics[1]], self.s2),
                self.soft_value(actors[1], [valuing.critics[0]], self.s2),
            ]
        else:
            values = [self.soft_value(actors[0], valuing.critics, self.s2)] * c.critics
        return [self.factor * self.batch.rewards + self.batch.discounts * value for value in values]

    def critic_loss(self, critics, values):
        pairs = zip(critics, self.targets(), strict=True)
        total = sum(
            self.loss(self.outputs(critic, self.s, self.batch.actions, True), y)
            for critic, y in pairs
        )
        for value in values:
            y = self.soft_value(self.weights.actors[0], self.weights.critics, self.s)
            total += self.loss(forward(value, self.s, training=True), y)
        return total

    def actor_loss(self, actors, critics):
        total = 0
        for i, actor in enumerate(actors):
            a, log_prob = self.pi(actor, self.s, True)
            qs = [self.q(critic, self.s, a) for critic in critics]
            q = np.min(qs, 0) if self.c.actor_ascends == "min" else qs[i]
            loss = np.mean(self.alpha * log_prob - q)
            if self.c.cloning:
                self.size = getattr(self, "size", np.abs(q).mean())  # The first call's is held.
                shown = len(a) if self.c.offline else len(a) // 2
                mode = np.tanh(forward(actor, self.s)[:, : a.shape[1]])
                weight = self.c.cloning * (1 if self.c.offline else 1 - 1 / self.c.cloning_updates)
                loss = loss / self.size + weight * np.mean(
                    (mode - self.batch.actions)[-shown:] ** 2
                )
            total += loss
        return total
