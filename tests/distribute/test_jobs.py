"""Jobs of real MPI processes, against one process on the same global batches."""

import pickle
import re

import numpy as np
import pytest

import cutape as tf
from tests.distribute import programs
from tests.distribute.launching import ROOT, launch
from tests.support import SIMULATED, assert_close, on_gpu
from tests.test_examples import SENTENCE, write_model

PROGRAM = "-m", "tests.distribute.programs"


def results_of(replicas, name, folder, *arguments, **variables):
    launch(replicas, *PROGRAM, name, folder, *arguments, **variables)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(replicas)]


@pytest.fixture(scope="module")
def alone():
    with tf.device("/CPU:0"):
        return programs.train(tf.distribute.get_strategy(), compiled=False)


def check_training(results, alone):
    for kind in ("eager", "compiled"):
        assert_close(results[0][kind], alone, slack=20)
        for other in results[1:]:
            np.testing.assert_equal(other[kind], results[0][kind])  # to the bit
    masks = [mask.tobytes() for result in results for mask in result.get("masks", ())]
    assert len(set(masks)) == len(masks) == 2 * len(results) * (len(results) > 1)


@pytest.mark.parametrize("replicas", [1, 2, 3])
def test_replicas_reach_the_weights_of_one_process(replicas, alone, tmp_path):
    results = results_of(replicas, "everything", tmp_path, SIMGPU_DEVICES="2")
    check_training(results, alone)
    warned = [text for result in results for text in result["warnings"]]
    if SIMULATED and on_gpu() and replicas > 1:
        assert [x["gpus"] for x in results] == [
            [f"/physical_device:GPU:{rank % 2}"] for rank in range(replicas)
        ]
        (text,) = warned
        assert re.search("through the host's memory.*(nvidia-nccl-cu13|share a GPU)", text)
    else:
        assert len(warned) <= on_gpu()


@pytest.mark.simulated
def test_the_calls_to_nccl(alone, tmp_path):
    results = results_of(2, "everything", tmp_path, "stand-in", SIMGPU_DEVICES="2")
    check_training(results, alone)
    assert results[0]["nccl calls"] == results[1]["nccl calls"] > 0
    assert results[0]["warnings"] == []


@pytest.mark.host
def test_a_run_saved_by_four_replicas_resumes_with_two(alone, tmp_path):
    results_of(4, "resumable", tmp_path, 1, CUTAPE_DEVICE="cpu")
    files = sorted(file.name for file in (tmp_path / "checkpoints").iterdir())
    assert files == ["checkpoints.json", "ckpt-3.safetensors"]
    assert len(list((tmp_path / "logs").iterdir())) == 1
    for result in results_of(2, "resumable", tmp_path, 2, CUTAPE_DEVICE="cpu"):
        assert_close(result, alone, slack=20)
    assert tf.train.latest_checkpoint(tmp_path / "checkpoints").endswith("ckpt-6")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raises", "Replica 1 of 2 failed.*KeyError: 'the reason'"),
        ("exits", "the reason.*replica 1 is ending its program"),
        ("is killed", "(?i)signal 9|killed"),
        ("before joining", "KeyError: 'the reason'"),
    ],
)
def test_one_replicas_failure_ends_the_job(how, message, tmp_path):
    done = launch(2, *PROGRAM, "failing", tmp_path, how, succeeds=False, timeout=40)
    assert re.search(message, done.stderr + done.stdout, re.DOTALL), done.stderr
    if how != "before joining":
        assert tf.train.load_checkpoint(tmp_path).get_tensor("v").tolist() == [3] * 1000


@pytest.mark.host
def test_the_gpt2_example_runs_under_mpiexec(tmp_path):
    write_model(tmp_path / "tiny")
    config = tmp_path / "tiny" / "config.json"
    config.write_text(re.sub(r'(_pdrop": )[\d.]+', r"\g<1>0", config.read_text()))
    (tmp_path / "text.txt").write_text(SENTENCE * 30)
    options = "text.txt --model tiny --context 11 --batch-size 2 --learning-rate 0.01 --steps 8"
    command = ROOT / "examples" / "finetune_gpt2.py", *options.split(), "--sample-tokens", 2
    losses = []
    for replicas in (1, 3):  # the third has no rows
        folder = "--checkpoints", replicas
        done = launch(replicas, *command, *folder, cwd=tmp_path, CUTAPE_DEVICE="cpu")
        (pair,) = re.findall(r"Held-out loss: (\S+) before, (\S+) after", done.stdout)
        losses.append(list(map(float, pair)))
    assert losses[1] == pytest.approx(losses[0], abs=0.005)
    assert losses[1][1] < losses[1][0]
