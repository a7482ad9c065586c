import json

import pytest

from gputui.engine.errors import InputError
from gputui.engine.multihost.membership import Membership, find


def tf_config(cluster, job="worker", index=0):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def slurm(nodes, node, rank, local=0):
    names = "STEP_NODELIST", "JOB_ID", "PROCID", "LOCALID", "STEP_NUM_TASKS"
    values = zip(names, (nodes, 1203, rank, local, 4), strict=True)
    return {f"SLURM_{name}": str(value) for name, value in values} | {"SLURMD_NODENAME": node}


def test_the_chief_comes_first_in_tf_config_or_else_worker_0():
    jobs = {"ps": ["c:1"], "worker": ["a:1", "[::1]:2"]}
    assert find(tf_config(jobs)) == Membership(0, 3, "a:1", "a:1")
    assert find(tf_config(jobs, index="1")) == Membership(1, 3, "[::1]:2", "a:1")
    assert find(tf_config(jobs | {"chief": ["z:9"]}, "ps")) == Membership(3, 4, "c:1", "z:9", "ps")


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[03-05,09],fat1", "gpu03"), ("fat1,gpu[3-4]", "fat1"), ("r[1-2]n[07,9]", "r1n07")],
)
def test_slurms_tasks_agree_on_the_chief_and_have_ports_of_their_own(nodes, first):
    chief, beside = find(slurm(nodes, first, 0)), find(slurm(nodes, first, 1, local=1))
    assert chief == Membership(0, 4, f"{first}:20150", f"{first}:20150")
    assert beside == Membership(1, 4, f"{first}:20151", chief.address)


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({}, "needs Slurm's srun, or TF_CONFIG"),
        ({"SLURM_JOB_ID": "1"}, "put `srun` before"),
        ({"TF_CONFIG": "{'cluster': 1}"}, "cannot read TF_CONFIG"),
        ({"TF_CONFIG": '{"cluster": {}}'}, "missing required field `task`"),
        (tf_config({"worker": ["a:1"]}, index=1), "has no worker 1"),
        (tf_config({"worker": ["a:1", "a:1"]}), "the same address"),
        (tf_config({"worker": ["a"]}), "'a' is not an address"),
        (tf_config({"worker": ["../a:1"]}), "is not an address"),
        (tf_config({"worker": ["a:1"], "evaluator": ["b:1"]}), "not 'evaluator'"),
        (tf_config({"ps": ["a:1"]}, "ps"), "must name one chief"),
        (tf_config({"worker": [f"a:{n}" for n in range(1, 300)]}), "the limit is 256"),
        (slurm("a,b", "b", 0), "task 0 must be on the first node"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(environment, cause):
    with pytest.raises(InputError, match=cause):
        find(environment)
