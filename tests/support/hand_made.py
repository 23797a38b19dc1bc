"""Actors whose logits a test writes, and the rollouts that the trainer plays with them."""

import torch

from calbench_agents import Learned
from calbench_agents.learned import roles
from calbench_env.turns import Say
from calbench_training import Recipe
from calbench_training.ppo.networks import TurnActor, export, new_actor
from calbench_training.ppo.sampler import Sampler
from calbench_training.recipe import merged

SURE = 40.0  # No sampling overturns a logit of this size.
NO_CURRICULUM = {"curriculum": {"sweeps_grow": [0, 0], "prices_rise": [0, 0]}}


def recipe_of(envs=1, steps=32, **tables):
    """A recipe whose first rollout is of the real game."""
    return Recipe(**merged(NO_CURRICULUM | {"ppo": {"envs": envs, "rollout_steps": steps}}, tables))


class Turn:
    """A batch of inputs, and logits that say nothing and pick the lowest open slot until a rule changes them."""

    def __init__(self, slots, context, vocabulary):
        self.slots, self.context, self._kinds = slots, context, vocabulary.options[1:, 0].tolist()
        self.logits = torch.full((*slots.shape[:2], vocabulary.num_outputs), -SURE)
        self.logits[..., roles.PICK] = -SURE * torch.arange(slots.shape[1]) / 2

    def of_slot(self, feature, role=None):
        return self.slots[..., feature if role is None else roles.SLOT_ROLES + role * roles.PER_SLOT_ROLE + feature]

    def of_round(self, feature, role=None):
        at = feature if role is None else roles.CONTEXT_ROLES + role * roles.PER_CONTEXT_ROLE + feature
        return self.context[:, at, None]

    def open(self, gate, role, when):
        self._raise(roles.GATES_AT + gate + role, when)

    def say(self, kind: Say, role, where):
        self.open(roles.SPEAK, role, where.expand(self.slots.shape[:2]).amax(1, keepdim=True))
        self._raise(roles.STATEMENTS_AT + self._kinds.index(kind) * roles.ROLES + role, where)

    def _raise(self, output, where):
        self.logits[..., output] = torch.where(where > 0, SURE, self.logits[..., output])


class HandMade(torch.nn.Module):
    """`rule(turn)` changes the logits of a `Turn`."""

    def __init__(self, recipe, rule=lambda turn: None):
        super().__init__()
        self.vocabulary, self.rule, self.unused = recipe.vocabulary, rule, torch.nn.Parameter(torch.zeros(1))

    def forward(self, slots, context):
        self.rule(turn := Turn(slots, context, self.vocabulary))
        return turn.logits


def babbler(recipe, spread=0.3):
    """A network with random weights, whose likeliest turns are far from silent."""
    torch.manual_seed(0)
    actor = new_actor(TurnActor, recipe.vocabulary, recipe.network)
    torch.nn.init.normal_(actor.head.weight, std=spread)
    with torch.no_grad():
        actor.head.weight -= actor.head.weight.mean(1, keepdim=True)
        actor.head.bias.zero_()
    return actor


def policy_of(actor, recipe):
    return Learned(export(actor, recipe))


def rollout(recipe, actor, scenario=None, on_step=None, steps=0):
    """The rows of one rollout, and the totals of its first variant. Every first game is of `scenario`, if given."""
    sampler = Sampler(recipe, steps)
    if scenario is not None:
        sampler.games[0].env.reset(options={"scenario": scenario})
    sample = sampler.sample(actor, steps, on_step)
    (rows,) = sample.rows.values()
    return rows, sample.totals[0]


def episode(rows, first=0):
    """The rows that are paid from the same rewards as one row, from that one on."""
    chain = [first]
    while (following := rows.turns["following"][chain[-1]]) >= 0:
        chain.append(following)
    return chain
