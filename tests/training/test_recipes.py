"""Recipes, and the flags that go on top of them."""

import json

import numpy as np
import pytest
import torch

from calbench_agents.learned.policy import SHIPPED
from calbench_env import InputError
from calbench_training import Recipe, load_recipe
from calbench_training.recipe import built_in_recipes


def test_the_built_in_recipes_load():
    assert {name: load_recipe(name).shape for name in built_in_recipes()} == {
        "emergent": (5, 16),
        "quick": (5, 16),
        "rllib": (3, 6),
        "scratch": (3, 6),
        "selfish": (5, 16),
        "selfplay": (5, 16),
        "shipped": (5, 16),
    }


def test_the_shipped_weights_come_from_the_whole_of_the_shipped_recipe():
    with np.load(SHIPPED) as stored:
        origin = json.loads(stored["header"].item())["origin"]
    recipe = load_recipe("shipped")
    assert Recipe(**origin["recipe"]) == recipe
    assert recipe.start_from is None
    assert origin["steps"] >= recipe.ppo.steps


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = built_in_recipes()["shipped"].read_text().replace("\n", "\r\n")
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("shipped")


def test_changes_go_on_top_and_leave_the_rest():
    base, changed = load_recipe("quick"), load_recipe("quick", {"ppo": {"steps": 1e3}, "env": {"weights": {"vps": 1}}})
    assert (changed.ppo.steps, changed.ppo.envs, changed.imitation) == (1000, base.ppo.envs, base.imitation)
    assert changed.env == base.env | {"weights": {"vps": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("[ppo\nsteps = 1", r"not valid TOML \(.*line 1"),
        ("version = 2\nnew = 1", "version: is 2, and this release reads 1"),
        ("[ppo]\nstep = 1", "ppo.step: unknown setting; did you mean 'steps'"),
        ("[ppo]\nsteps = '1'", "ppo.steps: should be a valid integer"),
        ("[ppo]\nsteps = 0", "nothing would be learned"),
        ("[ppo]\nlearning_rate = nan", "ppo.learning_rate"),
        ("ppo = 3", "ppo: should be an object"),
        ("[env]\nnum_slot = 3", "env.num_slot: unknown setting"),
        ("[env]\nstrict = true", "env.strict: cannot be set in a recipe"),
        ("[env]\nreward_mode = 'individual'", "individual rewards need teammates, whole turns or RLlib"),
        ("[rllib]\nruners = 1", "rllib.runers: unknown setting; did you mean 'runners'"),
        ("[rllib]\n[ppo]\nsure_share = 1", "ppo.sure_share: cannot go with the table rllib"),
        ("# share\n[[ppo.mix]]\nshare = 0\n[[ppo.mix]]\n'share' = 2", r"ppo.mix\[1\].share: 2 is over"),
        ("[imitation]\nepochs = 1\n[ppo]\nepochs = 0", "ppo.epochs: should be greater"),
        ("[ppo]\nmix = [{share = 0.6}, {share = 0.6}]", "ppo.mix: the shares add up to 1.2"),
        ("[ppo]\nmix = [{share = 0.5, env = {num_slots = 8}}]", r"ppo.mix\[0\].env: cannot change the number"),
    ],
)
def test_a_bad_recipe_is_refused_by_file_and_setting(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["quik"], "did you mean 'quick'"),
        (["missing.toml"], "missing.toml: No such file"),
        (["--steps", "-1"], "--steps: should be greater than or equal to 0"),
        (["--teacher", "seive"], "--teacher: seive: unknown policy; did you mean 'sieve'"),
        (["--teammates", "imap,imap"], "--teammates: names 2 policies"),
        (["--costs", "vared"], "--costs: unknown mix"),
        (["--start-from", "nothing.npz"], "--start-from: nothing.npz: No such file"),
        (["--start-from", SHIPPED, "--agents", 4], "--start-from: the weights are for 5 agents, not 4"),
        (["--weight", "vsp=1"], "--weight: vsp: unknown setting"),
        (["--set", "ppo.env=1"], "ppo.env: unknown setting; did you mean 'envs'"),
        (["--set", "ppo"], "--set: expected distinct settings"),
        (["--set", "seed=1", "--seed", 2], "--set: seed is also set by its own flag"),
        (["shipped", "--agents", 4], "error: imitation.mix[7].teammates: names 4 policies"),
        (["--costs", "1,-5"], "--costs: should be greater than or equal to 0"),
        (["--set", "env.self=3"], "env.self: unknown setting"),
        (["--out", "a,b"], "--out: cannot hold a comma"),
        (["--ray", "local"], "--ray: is for a recipe with the table rllib"),
        (["--threads", 0], "--threads: should be an integer of at least 1"),
        (["--device", "gpu"], "--device: should be cpu, cuda or cuda:N"),
        (["--device", f"cuda:{torch.cuda.device_count()}"], "is unavailable"),
    ],
)
def test_a_bad_flag_is_one_line_and_leaves_no_folder(calbench, tmp_path, args, message):
    result = calbench("train", *args)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert message in result.err
    assert not (tmp_path / "runs").exists()
