"""Your own callback: keep a policy and stop as soon as an evaluation is good enough."""

import trimtab


def stop_when_good(event: trimtab.Event) -> None:
    if event.evaluation and event.evaluation.mean >= 50:
        event.policy.save("runs/good.safetensors")
        event.stop()


run = trimtab.train(
    "sprint", "InvertedPendulum-v5", 100_000, eval_every=2_000, callback=stop_when_good
)
print(f"Stopped at step {run.step} with a return of {run.evaluations[-1].mean}")
