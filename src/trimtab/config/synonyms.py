"""What other libraries call our settings, for the message about an unknown one."""

from collections.abc import Collection

from trimtab.errors import suggest

_OURS = {
    "lr": ("actor_lr", "critic_lr"),
    "learning_rate": ("actor_lr", "critic_lr"),
    "policy_lr": ("actor_lr",),
    "q_lr": ("critic_lr",),
    "total_timesteps": ("steps",),
    "timesteps": ("steps",),
    "discount": ("gamma",),
    "n_envs": ("num_envs",),
    "n_steps": ("rollout_length", "n_step"),
    "num_steps": ("rollout_length", "steps"),
    "n_epochs": ("epochs",),
    "net_arch": ("hidden",),
    "policy_kwargs": ("hidden",),
    "ent_coef": ("entropy_weight", "alpha"),
    "vf_coef": ("value_weight",),
    "max_grad_norm": ("max_gradient_norm",),
    "target_kl": ("max_kl",),
    "gradient_steps": ("updates_per_step",),
    "train_freq": ("updates_per_step",),
    "policy_delay": ("delay",),
    "action_noise": ("exploration_sigma",),
    "exploration_final_eps": ("epsilon",),
    "exploration_fraction": ("epsilon_steps",),
    "target_update_interval": ("delay",),
    "eval_freq": ("eval_every",),
}


def suggest_setting(word: str, valid: Collection[str]) -> str:
    """Like `suggest`, with synonyms. `word` and `valid` are either all names or all flags."""
    meant = _OURS.get(word.lstrip("-").replace("-", "_"), ())
    spelled = [f"--{name.replace('_', '-')}" if word.startswith("--") else name for name in meant]
    if found := [repr(name) for name in spelled if name in (*valid, "steps")]:
        return f" Did you mean {' or '.join(found)}?"
    return suggest(word, valid)
