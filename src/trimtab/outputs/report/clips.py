"""Short videos of the best policies, as part of a page."""

import base64
import tempfile
from pathlib import Path

from trimtab import metrics
from trimtab.comparison.curve import Curve, grouped
from trimtab.comparison.findings import Findings
from trimtab.display import chart, markup
from trimtab.errors import TrimtabError, import_extra
from trimtab.evaluation import policy_source
from trimtab.loading import load
from trimtab.outputs.camera import Episodes
from trimtab.outputs.video import film

MOST_CLIPS, SECONDS = 12, 10


def clips(judged: list[Curve], found: Findings) -> str:
    """For each agent and environment, film the best policy of the seed with the best evaluation."""
    import_extra("imageio_ffmpeg", "video")
    runs = grouped([curve for curve in judged if curve.folder and len(curve.steps)])
    sign = metrics.signed(1, found.lower_is_better)
    best = [
        max(seeds, key=lambda curve: (sign * curve.returns).max())
        for agents in runs.values()
        for seeds in agents.values()
    ]
    if len(best) > MOST_CLIPS:
        found.warnings.append(f"Only the first {MOST_CLIPS} of {len(best)} videos are made.")
    if not best:
        found.warnings.append("There is no video, since that needs an evaluated run's folder.")
    figures = []
    for curve in best[:MOST_CLIPS]:
        try:
            figures.append(_clip(curve))
        except TrimtabError as error:
            found.warnings.append(f"There is no video of {curve.agent} on {curve.env}. {error}")
    return chart.grid(figures)


def _clip(curve: Curve) -> str:
    assert curve.folder
    policy = load(curve.folder, "best")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mp4")
        film(policy, policy_source(policy, None, None, render=True), path, Episodes(), SECONDS)
        content = base64.b64encode(path.read_bytes()).decode()
    title = f"{curve.agent} on {curve.env}: seed {curve.seed}, at step {policy.step:,}"
    return (
        f"<figure><figcaption>{markup.text(title)}</figcaption><video controls loop muted "
        f'playsinline src="data:video/mp4;base64,{content}"></video></figure>'
    )
