"""Recipes, and the flags that go on top of them."""

import tomllib
import warnings

import pytest
import torch

from calbench_env import InputError
from calbench_eval.cli.train import _commands_to_play
from calbench_training import Recipe, load_recipe
from calbench_training.loading import built_in_recipes
from helpers import FIXTURES
from stored_weights import INTEGERS, TRAINING, TURNS


def test_the_built_in_recipes_load():
    assert {name: load_recipe(name).shape for name in built_in_recipes()} == {
        "emergent": (5, 16),
        "polish": (5, 16),
        "quick": (5, 16),
        "rllib": (3, 6),
        "scratch": (3, 6),
        "selfish": (5, 16),
        "selfplay": (5, 16),
        "shipped": (5, 16),
    }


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
    ("changes", "statements"),
    [
        ({"teammates": "imap"}, ("ask", "propose", "cost", "confirm")),
        ({"imitation": {"teacher": "imap"}}, ("ask", "propose", "cost", "confirm")),
        ({"ppo": {"mix": [{"share": 0.3, "teammates": "training"}]}}, ("ask", "propose", "cost", "confirm")),
        ({"ppo": {"mix": [{"share": 0.3, "teammates": "none"}]}, "env": {"truthful": True}}, ("confirm",)),
        ({"env": {"truthful": False}}, ("ask", "propose", "cost", "confirm")),
        ({"teammates": "imap", "turns": {"statements": ["cost", "confirm"]}}, ("cost", "confirm")),
        ({"teammates": "none", "imitation": {"teacher": "none"}}, ("confirm",)),
    ],
)
def test_a_teacher_or_teammates_bring_the_statements_to_talk_with_them(tmp_path, changes, statements):
    (tmp_path / "mine.toml").write_text("[turns]\nstatements = ['confirm']")
    assert load_recipe(tmp_path / "mine.toml", changes).turns.statements == statements


@pytest.mark.parametrize(
    ("name", "changes", "steps"),
    [
        ("selfplay", {"start_from": "emergent", "ppo": {"steps": 10**6}}, 40_000),
        ("selfplay", {"imitation": {"teacher": "imap"}, "ppo": {"steps": 10**5}}, 4_000),
        ("selfplay", {"start_from": "emergent", "ppo": {"steps": 1000}}, 0),  # It has only one rollout.
        ("selfplay", {"start_from": "emergent", "ppo": {"critic_first": 0}}, 0),
        ("selfplay", {"teammates": "imap", "imitation": {"teacher": "none"}}, 0),
        ("quick", {"imitation": {"teacher": "imap"}}, 30_000),
    ],
)
def test_a_teacher_or_starting_weights_bring_a_start_for_the_critic(name, changes, steps):
    assert load_recipe(name, changes).ppo.critic_first == steps


def test_a_run_whose_sweeps_are_still_growing_falls_short_unless_it_has_teammates():
    settings = {"env": {"max_sweeps": 8}, "curriculum": {"sweeps_grow": [0, 1]}, "ppo": {"steps": 32 * 512 * 10}}
    recipe = Recipe(**settings)
    assert recipe.shortfall(32 * 512 * 6) == "training ended when talk had 4 of its 8 sweeps"
    assert recipe.shortfall(32 * 512 * 11) is Recipe(**settings, teammates="imap").shortfall(32 * 512 * 6) is None


class TestEarlierRecipes:
    @pytest.mark.parametrize("path", sorted(FIXTURES.glob("recipes-0.1/*.toml")), ids=lambda path: path.stem)
    def test_each_that_was_built_in_keeps_every_setting_that_is_not_named_in_a_warning(self, path):
        with warnings.catch_warnings(record=True, action="always") as caught:
            stored = load_recipe(path).stored()
        named = " ".join(str(each.message) for each in caught)
        for table, given in tomllib.loads(path.read_text()).items():
            for name, value in given.items() if isinstance(given, dict) else ():
                if name == "mix":
                    assert all(new.items() >= old.items() for new, old in zip(stored[table][name], value, strict=True))
                elif name == "free_talk":
                    assert stored["curriculum"]["prices_rise"] == [value / given["steps"]] * 2
                else:
                    assert (f"{table}.{name}" in named) != (stored[table].get(name) == value), name

    @pytest.mark.parametrize(
        ("old", "curriculum"),
        [
            ({"ppo": {"steps": 1000, "free_talk": 250}}, {"prices_rise": (0.25, 0.25)}),
            ({"ppo": {"steps": 1000, "free_talk": 250}, "turns": {"price_ramp": 0.5}}, {"prices_rise": (0.25, 0.75)}),
            ({"ppo": {"steps": 10, "free_talk": 250}}, {"prices_rise": (1, 1)}),
            ({"ppo": {"free_talk": 0}, "env": {"actions": "turns"}, "turns": None}, {}),
            ({"turns": {"curriculum": False}}, {"sweeps_grow": (0, 0), "channel_opens": 0}),
            ({"turns": {"curriculum": True}}, {}),
        ],
    )
    def test_a_setting_that_has_an_equivalent_becomes_that_in_silence(self, old, curriculum):
        assert Recipe(**old).curriculum == Recipe(curriculum=curriculum).curriculum

    def test_todays_setting_overrides_the_one_that_it_replaces(self):
        with pytest.warns(UserWarning, match="overridden by curriculum.prices_rise"):
            recipe = Recipe(ppo={"free_talk": 250}, curriculum={"prices_rise": [0.3, 0.4]})
        assert recipe.curriculum.prices_rise == (0.3, 0.4)

    def test_any_other_is_named(self):
        with pytest.warns(
            UserWarning, match="the settings env.actions, ppo.free_talk, turns.brevity, and ignores them"
        ):
            assert Recipe(env={"actions": "integers"}, ppo={"free_talk": "much"}, turns={"brevity": 0}) == Recipe()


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
        ("[turns]\nstatements = ['shout']", r"turns.statements\[0\]: should be 'ask', "),
        ("[turns]\nstatements = ['cost']\n[curriculum]\nchannel = 'ring'", "turns.statements: has no confirm"),
        ("[curriculum]\nprices_rise = [0.5, 0.1]", "curriculum.prices_rise: ends before it starts"),
        ("[ppo]\nmix = [{share = 0.5, curriculum = {chanel = 'hub'}}]", "curriculum: chanel: unknown setting"),
        ("[ppo]\nmix = [{share = 0.5, env = {truthful = false}}]", "cannot change truthful"),
        ("[env]\ntruthful = false\n[turns]\nstatements = ['confirm']", "turns.statements: .* nothing to lie about"),
        ("[imitation]\nmix = [{share = 0.5, curriculum = {channel = 'hub'}}]", "curriculum: is only for ppo.mix"),
        ("[rllib]\nruners = 1", "rllib.runers: unknown setting; did you mean 'runners'"),
        ("# share\n[[ppo.mix]]\nshare = 0\n[[ppo.mix]]\n'share' = 2", r"ppo.mix\[1\].share: 2 is over"),
        ("[imitation]\nepochs = 1\n[ppo]\nepochs = 0", "ppo.epochs: should be greater"),
        ("[ppo]\nmix = [{share = 0.6}, {share = 0.6}]", "ppo.mix: the shares add up to 1.2"),
        (
            "[imitation]\nmix = [{share = 0.5, env = {num_slots = 8}}]",
            r"imitation.mix\[0\].env: cannot change the number",
        ),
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
        (["--start-from", INTEGERS], f"another kind of network; imitate them with --teacher learned:{INTEGERS}"),
        (["--start-from", f"learned:{TURNS}"], f"imitate them with --teacher learned:{TURNS}"),
        (["--start-from", TRAINING, "--set", "env.truthful=false"], "the weights need env.truthful = true"),
        (["--teacher", f"learned:{INTEGERS}", "--agents", 4], "the weights are for 5 agents, not 4"),
        (["--weight", "vsp=1"], "--weight: vsp: unknown setting"),
        (["--set", "ppo.env=1"], "ppo.env: unknown setting; did you mean 'envs'"),
        (["--set", "ppo"], "--set: expected distinct settings"),
        (["--set", "seed=1", "--seed", 2], "--set: seed is also set by its own flag"),
        (["--set", "ppo.mix=[{share=0.5,teammates='imap,imap'}]"], "error: ppo.mix[0].teammates: names 2 policies"),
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


def test_the_printed_command_seats_each_seats_own_network_among_the_teammates(tmp_path):
    recipe = load_recipe("rllib", {"teammates": "imap", "rllib": {"networks": "each"}})
    evaluate = _commands_to_play(recipe, tmp_path, "learned:0,learned:1,learned:2")[1]
    assert evaluate[4:11:2] == ["learned:0,imap,imap", "imap,learned:1,imap", "imap,imap,learned:2", "imap"]
