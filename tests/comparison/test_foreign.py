import json
import struct

import numpy as np
import pytest
from tensorboardX import RecordWriter, SummaryWriter
from tensorboardX.proto import event_pb2

import trimtab
from tests.curves import write_run

PROGRESS = """\
rollout/ep_rew_mean,time/total_timesteps,time/time_elapsed,eval/mean_reward,eval/success_rate
-9.5,50,1,,
,100,,-4.25,0.5
-7.5,150,3,,
,200,,-2.25,1.0
"""


def curves(*paths, **options):
    return trimtab.compare(*map(str, paths), **options)._judged


def points(curve):
    return dict(zip(curve.steps.tolist(), curve.returns.tolist(), strict=True))


def monitor(path, rows, env="E"):
    path.parent.mkdir(parents=True, exist_ok=True)
    head = f"#{json.dumps({'t_start': 1.5, 'env_id': env})}\nr,l,t,is_success\r\n"
    path.write_text(head + "".join(f"{row}\r\n" for row in rows))


def test_evaluations_are_preferred_and_each_seed_counts_once(tmp_path):
    for seed in range(2):
        (folder := tmp_path / f"logs/{seed}/eval").mkdir(parents=True)
        arrays = dict(
            results=[[1, 3], [4 + seed, 8 + seed]], successes=[[False, False], [True, False]]
        )
        np.savez(
            folder / "evaluations.npz", timesteps=[100, 200], ep_lengths=[[5, 5]] * 2, **arrays
        )
        monitor(tmp_path / f"logs/{seed}/monitor.csv", ["1,100,1,True"])
    write_run(tmp_path / "ours", "sac", 0, {100: 0, 200: 1}, env="Hopper-v5")
    found = dict(trimtab.compare(tmp_path / "ours", f"sb3={tmp_path / 'logs'}"))
    theirs = found["scores"][1]
    assert (theirs["agent"], theirs["env"], theirs["seeds"]) == ("sb3", "Hopper-v5", 2)
    assert theirs["mean"] == 6.5 and not found["warnings"]
    assert points(curves(f"x={tmp_path}/logs/*/eval", metric="is_success")[1]) == {100: 0, 200: 0.5}


@pytest.mark.parametrize("saved", [str, lambda t: "\ufeff" + t.replace(",", ";").replace(".", ",")])
def test_a_progress_file_gives_its_evaluations_or_the_tag_that_is_asked_for(saved, tmp_path):
    (path := tmp_path / "progress.csv").write_text(saved(PROGRESS), encoding="utf-8")
    [curve] = curves(f"sb3={path}")
    assert points(curve) == {100: -4.25, 200: -2.25} and curve.wall_times[0] == 2
    [curve] = curves(f"sb3={path}", tag="rollout/ep_rew_mean")
    assert points(curve) == {50: -9.5, 150: -7.5} and curve.played == "training"
    with pytest.raises(trimtab.UsageError, match="Did you mean 'eval/mean_reward'"):
        curves(f"sb3={path}", tag="eval/reward")
    with pytest.raises(trimtab.UsageError, match="Give it a name"):
        curves(path)


def test_monitors_of_one_vector_environment_merge_and_training_is_flagged(tmp_path):
    monitor(tmp_path / "sb3/0.monitor.csv", ["1.5,10,0.1,False", "3.5,30,0.5,True"])
    monitor(tmp_path / "sb3/1.monitor.csv", ["2.5,20,0.3,False"])
    monitor(tmp_path / "sb3/2.monitor.csv", [])
    [curve] = curves(f"sb3={tmp_path / 'sb3'}")
    assert points(curve) == {10: 1.5, 30: 2.5, 60: 3.5} and curve.env == "E"
    assert [points(one) for one in curves(f"sb3={tmp_path}/*/*monitor.csv")] == [points(curve)]
    assert points(curves(f"sb3={tmp_path / 'sb3'}", metric="is_success")[0]) == {
        10: 0,
        30: 0,
        60: 1,
    }
    write_run(tmp_path / "ours", "sac", 0, {30: 0, 60: 1})
    both = trimtab.compare(tmp_path / "ours", f"sb3={tmp_path / 'sb3'}")
    (tmp_path / "curves.csv").write_text(both.to_curves())
    for comparison in (both, trimtab.compare(tmp_path / "curves.csv")):
        said = " ".join(dict(comparison)["warnings"])
        assert "sb3 are from training episodes, and those of sac from eval" in said


def test_a_spreadsheets_error_is_no_comment(tmp_path):
    monitor(tmp_path / "monitor.csv", ["1,10,0.1,False", "#DIV/0!,10,0.2,False"])
    with pytest.raises(trimtab.UsageError, match="#DIV/0!"):
        curves(f"sb3={tmp_path}")


def test_event_files_in_both_encodings_and_with_a_cut_off_end(tmp_path):
    with SummaryWriter(tmp_path / "cleanrl") as writer:
        for step, value in (10, 0), (20, 2), (20, 4), (30, float("nan")), (40, 9):
            writer.add_scalar("charts/episodic_return", value, step)
    [file] = (tmp_path / "cleanrl").iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    assert points(curves(f"a={tmp_path / 'cleanrl'}")[0]) == {10: 0, 20: 3}
    writer = RecordWriter(str(path := tmp_path / "events.out.tfevents.1.v2"))
    for step, tensor in enumerate([{"tensor_content": struct.pack("<f", 1.5)}, {"float_val": [2]}]):
        summary = {"value": [{"tag": "Mean Reward", "tensor": {"dtype": 1, **tensor}}]}
        writer.write(event_pb2.Event(step=step + 1, summary=summary).SerializeToString())
    writer.close()
    with pytest.raises(trimtab.UsageError, match=r"no return by a known name.*It has: Mean Reward"):
        curves(f"a={path}")
    assert points(curves(f"a={path}", tag="Mean Reward")[0]) == {1: 1.5, 2: 2}


def test_our_own_events_give_the_evaluations(finished):
    [curve] = curves(f"tb={finished.path / 'tensorboard'}")
    assert points(curve) == pytest.approx({one.step: one.mean for one in finished.evaluations})


def test_tensorboards_exports_say_what_they_are_only_by_their_name(tmp_path):
    for name in ("run-SAC_1-tag-rollout_ep_rew_mean.csv", "SAC_2.csv"):
        (tmp_path / name).write_text("Wall time,Step,Value\n1.7e9,100,-3.5\n1.8e9,200,-1.5\n")
    result = trimtab.compare(f"a@Hopper-v5={tmp_path}")
    assert [(c.env, c.played) for c in result._curves] == [
        ("Hopper-v5", None),
        ("Hopper-v5", "training"),
    ]
    assert "do not say whether" in dict(result)["warnings"][0]


def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path):
    np.savez(pickled := tmp_path / "p.npz", timesteps=[1], results=np.array([{}], object))
    (twice := tmp_path / "t.csv").write_text(PROGRESS + PROGRESS)
    (good := tmp_path / "good.csv").write_text(PROGRESS)
    (junk := tmp_path / "events.out.tfevents.1").write_bytes(struct.pack("<Q", 4) + b"\xff" * 12)
    for env in "AB":
        write_run(tmp_path / f"ours/{env}", "sac", 0, {200: 1}, env=f"Task{env}")
    cases = {pickled: "is no evaluations.npz", twice: "fall back", junk: "is no TensorBoard event"}
    cases |= {tmp_path / "none*": "no folder or file", good: r"as in x@TaskA=PATH"}
    for path, cause in cases.items():
        with pytest.raises(trimtab.UsageError, match=cause):
            trimtab.compare(tmp_path / "ours", f"x={path}")


def test_a_folder_with_an_equals_sign_in_its_name_is_a_folder(tmp_path):
    write_run(tmp_path / "td3-tau=0.01", "td3", 0, {1: 1})
    assert curves(tmp_path / "td3-tau=0.01")[0].agent == "td3"
