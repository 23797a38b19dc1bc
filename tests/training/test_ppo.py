"""The parts of PPO: the networks, the distribution of a turn, advantages, the optimiser and the curriculum."""

from collections import Counter

import numpy as np
import pytest
import torch

import calbench_env
from calbench_agents.learned import roles
from calbench_agents.learned.network import Vocabulary
from calbench_env import Send
from calbench_env.turns import Say, TurnEncoder
from calbench_training import load_recipe
from calbench_training.ppo.arrays import CUT_OFF, ENDS, REGRET, ROW
from calbench_training.ppo.games import Games
from calbench_training.ppo.loss import Batch, Loss
from calbench_training.ppo.networks import Choices, Distribution, TurnCritic, export, widened
from calbench_training.ppo.sampler import Sampler
from calbench_training.ppo.soap import Soap
from calbench_training.ppo.steps import write_advantages
from calbench_training.recipe import Curriculum
from hand_made import SURE, HandMade, babbler, episode, policy_of, recipe_of, rollout
from helpers import scenario

EVERYTHING = ["ask", "propose", "available", "cost", "score", "confirm", "move"]


@pytest.mark.parametrize(("slots", "blocks", "truthful"), [(16, 2, True), (1, 1, False), (5, 3, True)])
def test_the_numpy_network_is_the_torch_one(slots, blocks, truthful):
    recipe = recipe_of(network={"blocks": blocks, "slot_width": 8}, env={"truthful": truthful})
    actor = babbler(recipe)
    network, inputs = (
        export(actor, recipe),
        (torch.rand(1, slots, roles.SLOT_INPUTS), torch.rand(1, roles.CONTEXT_INPUTS)),
    )
    assert {name: array.shape for name, array in network.arrays.items()} == network.array_shapes()
    expected = actor(*inputs)[0].detach().numpy()
    assert network.outputs(*(each[0].numpy() for each in inputs)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "game",
    [{}, {"meeting_size": [1, 5], "prior_meetings": 3, "blocked": 2, "num_slots": 10}, {"truthful": False}],
    ids=str,
)
def test_a_policy_plays_from_its_view_the_likeliest_turn_of_the_compiled_trainer(game, monkeypatch):
    game, step = {"num_meetings": 2, "max_sweeps": 3} | game, Games.step
    monkeypatch.setattr(Games, "step", lambda games, rows, gumbels, watch: step(games, rows, 0 * gumbels, watch))
    recipe = recipe_of(6, 48, env=game, turns={"statements": EVERYTHING})
    actor, sampler, actions, kinds = babbler(recipe), Sampler(recipe, 0), [], set()
    tasks = [sampler.games[0].env.scenario(index) for index in range(6)]
    sampler.sample(actor, 0, lambda _, taken, *__: actions.append(taken.copy()))
    policy, encoder = policy_of(actor, recipe), TurnEncoder(truthful=not recipe.vocabulary.lies)
    for index, task in enumerate(tasks):
        env = calbench_env.env(scenarios=[task], max_sweeps=3)
        env.reset()
        for action in actions:
            if not env.game.over:
                turn = policy.act(env.view())
                assert turn == encoder.turn(env.view(), action[index])
                kinds |= {said.kind for sent in turn if isinstance(sent, Send) for said in sent.statements}
                env.step(turn)
        assert len(env.game.rounds) == 2
    assert len(kinds) >= 3


class TestWidening:
    @staticmethod
    def heads(statements, more, truthful=True):
        """A network's outputs, before and after it gains statements."""
        recipe = recipe_of(turns={"statements": statements}, env={"truthful": truthful})
        old, rng = export(babbler(recipe), recipe), np.random.default_rng(0)
        inputs = rng.random((3, roles.SLOT_INPUTS), np.float32), rng.random(roles.CONTEXT_INPUTS, np.float32)
        new = widened(old, more)
        assert {name: array.shape for name, array in new.arrays.items()} == new.array_shapes()
        return old.outputs(*inputs), new.outputs(*inputs)

    def test_a_network_that_only_confirms_keeps_that_and_is_unlikely_to_speak(self):
        before, after = self.heads(["confirm"], ("ask", "cost"))
        kept = [roles.PICK, *range(roles.GATES_AT + roles.CONFIRM, roles.STATEMENTS_AT)]
        assert after[:, kept] == pytest.approx(before[:, kept], abs=1e-5)
        assert np.delete(after, kept, 1).tolist() == [[-3] * 9] * 3

    @pytest.mark.parametrize(("truthful", "claims"), [(True, 1), (False, 7)])
    def test_a_statement_keeps_its_outputs_when_another_comes_before_it(self, truthful, claims):
        before, after = self.heads(["ask", "cost", "confirm"], ("propose", "move"), truthful)
        proposals, moves = (roles.STATEMENTS_AT + roles.ROLES * option for option in (0, 1 + claims))
        new = [*range(proposals, proposals + roles.ROLES), *range(moves, moves + roles.ROLES)]
        assert np.delete(after, new, 1) == pytest.approx(before, abs=1e-5)
        assert (after[:, new] == -3).all()


@pytest.mark.parametrize(
    ("then", "logit", "held"), [(0, 2.0, 0), (0, 0.0, np.log(2) - 0.2), (-0.5, -3.0, 3.0486 - 0.7), (-1, -3.0, 0)]
)
def test_the_loss_holds_a_turn_that_was_likely_within_the_clip(then, logit, held):
    def confirming(logit):
        return HandMade(recipe, lambda turn: turn.logits[..., roles.GATES_AT + roles.CONFIRM].fill_(logit))

    recipe = recipe_of(env={"num_agents": 3, "num_slots": 4, "num_meetings": 1}, turns={"information_price": 0})
    batch = Batch(rollout(recipe, confirming(SURE))[0], TurnCritic(recipe.network), 1.0, torch.device("cpu"))
    batch.advantages[0], batch.prices[0], batch.log_probs[0] = 0, 0, then
    loss = Loss(confirming(logit), recipe.vocabulary, 0.2).of(batch, torch.tensor([0]))
    assert loss.item() == pytest.approx(held, abs=1e-4)


@pytest.mark.parametrize(("accepted", "confirms", "price"), [(1, True, 0.75), (0, True, 0), (1, False, 0)])
def test_a_late_slot_has_a_price_only_when_all_have_accepted_it_and_it_is_confirmed(accepted, confirms, price):
    def loss_of_picking(slot):
        actor = HandMade(recipe, lambda turn: turn.logits[:, slot, roles.PICK].fill_(SURE))
        batch.choices.picked[0] = slot
        return Loss(actor, recipe.vocabulary, 0.2, late_price=1).of(batch, torch.tensor([0])).item()

    recipe = recipe_of(env={"num_agents": 3, "num_slots": 4, "num_meetings": 1}, turns={"information_price": 0})
    rows = rollout(recipe, HandMade(recipe), scenario([". . . ."] * 3, [0, 1, 2]))[0]
    batch = Batch(rows, TurnCritic(recipe.network), 1.0, torch.device("cpu"))
    batch.advantages[0], batch.prices[0], batch.log_probs[0] = 0, 0, -1
    batch.inputs[0, roles.CONTEXT_INPUTS + roles.ACCEPTED :: roles.SLOT_INPUTS] = accepted
    batch.choices.gates[0, roles.CONFIRM] = confirms
    assert loss_of_picking(3) - loss_of_picking(0) == pytest.approx(price, abs=1e-4)


def test_another_seats_calendar_reaches_the_critic_and_never_the_actor():
    recipe = recipe_of(env={"num_agents": 3, "num_slots": 4, "num_meetings": 1}, turns={"information_price": 0})
    tasks = [scenario([". 5 9 5", "9 . 5 5", third], [0, 1, 2]) for third in ("9 5 5 .", ". # 9 70")]
    first, second = (rollout(recipe, HandMade(recipe), task)[0] for task in tasks)
    played = episode(first)
    assert first.turns["seat"][played].tolist() == [0, 1, 2] * 2
    assert [np.array_equal(first.inputs[row], second.inputs[row]) for row in played] == [True, True, False] * 2
    assert not any(np.array_equal(first.hidden[row, :, REGRET], second.hidden[row, :, REGRET]) for row in played)


@pytest.mark.parametrize(
    ("task", "peers"),
    [(roles.TALKS, [roles.NEXT, roles.NO_ROLE]), (roles.TALKS, [roles.NEXT, roles.PREVIOUS]), (roles.DECIDES, [0])],
)
def test_turns_are_sampled_with_the_probabilities_that_the_loss_gives_them(task, peers):
    rng, slots, draws = np.random.default_rng(0), 2, 8000
    logits = rng.normal(size=(slots, Vocabulary(statements=("ask", "propose", "cost", "confirm")).num_outputs))
    flat, counts = logits.ravel().tolist(), Counter()
    for noise in rng.gumbel(size=(draws, logits.size + roles.ROLES * slots + roles.GATES)).tolist():
        gates, said = [False] * roles.GATES, [0] * (roles.ROLES * slots)
        picked = roles.choose(flat, noise, peers, task, gates, said)
        has_effect = task == roles.DECIDES or any(gates[roles.CONFIRM :])
        counts[picked * has_effect, tuple(map(bool, gates)), tuple(said)] += 1
    choices = Choices(*map(torch.tensor, zip(*counts, strict=True)))
    listeners = torch.tensor([[peers.count(role) * (task == roles.TALKS) for role in range(roles.ROLES)]] * len(counts))
    distribution = Distribution(torch.tensor(logits).expand(len(counts), -1, -1), listeners)
    log_probs, shares = distribution.log_prob(choices).numpy(), np.array(list(counts.values())) / draws
    assert (np.abs(shares - np.exp(log_probs)) < 4 * np.sqrt(np.exp(log_probs) / draws) + 2 / draws).all()
    assert 0.9 < np.exp(log_probs).sum() < 1 + 1e-9
    assert shares @ sum(distribution.entropies(choices)).numpy() == pytest.approx(-shares @ log_probs, rel=0.02)


def test_an_advantage_follows_its_own_episode_and_charges_a_turns_talk_only_to_earlier_turns():
    turns, (advantages, targets) = np.zeros(5, ROW), np.zeros((2, 5), np.float32)
    turns["following"], turns["reward"], turns["price"] = [2, 3, ENDS, 4, CUT_OFF], [1, 2, 4, 8, 0], [64, 0, 2, 0, 6]
    write_advantages(turns, np.array([10, 20, 30, 40, 50], np.float32), 0.5, advantages, targets)
    last, fourth = 4 - 30, 8 + (50 - 6) - 40
    assert advantages[:4].tolist() == [1 + (30 + last / 2 - 2) - 10, 2 + (40 + fourth / 2) - 20, last, fourth]
    assert np.isnan(advantages[4])


def test_soap_solves_a_badly_conditioned_problem_faster_than_adam():
    def error_after_steps(make_optimizer):
        torch.manual_seed(0)
        inputs = torch.randn(64, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8))[0]
        wanted, layer = inputs @ torch.randn(8, 4) + 1, torch.nn.Linear(8, 4)
        optimizer = make_optimizer(layer.parameters(), 0.03)
        for _ in range(200):
            optimizer.zero_grad()
            (error := (layer(inputs) - wanted).square().mean()).backward()
            optimizer.step()
        return error.item()

    assert error_after_steps(Soap) < error_after_steps(torch.optim.Adam) / 3


class TestCurriculum:
    def test_its_schedules_follow_the_share_of_the_steps(self):
        curriculum = Curriculum(sweeps_grow=(0.2, 0.4), prices_rise=(0.5, 0.7), exploration_falls=(0, 0.8))
        assert [curriculum.sweeps(progress, 8) for progress in (0, 0.2, 0.3, 0.4, 1)] == [2, 2, 4, 8, 8]
        assert [curriculum.pressure(progress) for progress in (0.5, 0.6, 1)] == pytest.approx([0, 0.5, 1])
        assert [curriculum.exploration(progress) for progress in (0, 0.2, 0.9)] == pytest.approx([1, 0.75, 0])
        assert (curriculum.sweeps(0, 1), Curriculum(channel="hub").sweeps(0, 8)) == (1, 1)

    @pytest.mark.parametrize("start", [{"start_from": "emergent"}, {"imitation": {"teacher": "imap"}}], ids=str)
    def test_a_network_that_has_a_protocol_skips_it(self, start):
        recipe = load_recipe("emergent", start)
        for curriculum in map(recipe.curriculum_of, recipe.variants(recipe.ppo)):
            assert (curriculum.sweeps(0, 15), curriculum.pressure(0), curriculum.channel_opens) == (15, 1, 0)
        assert recipe.shortfall(1) is None

    @staticmethod
    def heard(channel, steps):
        """Which seats send which kinds of statement to which, in a meeting of all three."""
        curriculum = {"channel": channel, "loss_rises": [0, 0], "channel_opens": 0.5}
        recipe = recipe_of(16, 16, env={"num_agents": 3, "num_slots": 4, "num_meetings": 1}, curriculum=curriculum)
        links, kinds = set(), set()

        def listen(games, actions, *_):
            parts = games.env.turn_layout.split_action(actions)
            for game, peer, slot in np.argwhere(parts.say):
                speaker = games.seats[game]
                links.add((speaker, [seat for seat in range(3) if seat != speaker][peer]))
                kinds.add(Say(parts.say[game, peer, slot]))

        rollout(recipe, babbler(recipe, 0.01), on_step=listen, steps=int(steps * recipe.ppo.steps))
        return links, kinds

    def test_a_channel_carries_only_its_part_of_the_talk_until_it_opens(self):
        every_kind = {Say.PROPOSE, Say.COST, Say.CONFIRM}
        assert self.heard("ring", 0) == ({(0, 1), (1, 2), (2, 0)}, {Say.CONFIRM})
        assert self.heard("hub", 0) == ({(0, 2), (1, 2), (2, 0), (2, 1)}, every_kind)
        assert self.heard("ring", 0.5) == ({(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)}, every_kind)
