"""MAPPO (Yu et al., arXiv 2103.01955) by self-play, in one file to copy. It needs `pip install ".[train]"`.

    python training/examples/mappo.py --seed 1
    calbench eval --suite varied --team training/examples/mappo.py:Mappo:mappo-1.pt --team imap

All seats share one actor, which sees only the observation of the seat to act. The critic sees every participant.
The game is turn-based and the reward is the team's, so each game is one stream of steps, whichever seat takes them.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, softplus

from calbench_agents import Policy
from calbench_env import Phase, Turn, View, generate_scenarios, vector_env
from calbench_env.encoding import GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.turns import Say, TurnEncoder, TurnLayout, TurnPeerFeature
from calbench_eval import play
from calbench_training import CurriculumWrapper, RoundRewardWrapper

GAME: dict[str, Any] = {"costs": "varied", "density_choices": [0.6, 0.8, 1.0]}  # 5 agents, 16 slots, meetings of 3.
SWEEPS = 2  # The seats talk in this many sweeps of a round. If the game has more, they pass.
# At first only messages to and from the last speaker arrive, there is one sweep, and talk is free.
CURRICULUM: dict[str, Any] = {"channel": "hub", "channel_opens": 0.6, "prices_rise": (0.15, 0.4)}
ROLLOUT_STEPS, MINIBATCHES, EPOCHS = 16, 16, 1
LEARNING_RATE, GAE_LAMBDA, CLIP_RANGE, MAX_GRAD_NORM = 3e-3, 0.7, 0.2, 0.5
ENTROPY, GATE_ENTROPY = 0.003, 0.03
WIDTH = 32


# The inputs. A peer is known by its role, as the next or the previous speaker, which suits meetings of three.
# A slot's position is left out: with it, all seats settle on the lowest slot, and never learn to talk.

ROLES = [TurnPeerFeature.NEXT, TurnPeerFeature.PREVIOUS]
OF_SLOT = [SlotFeature[name] for name in ("CLEARABLE", "FREE", "COST", "TOTAL_COST", "REFUSED", "CONFIRMED")]
OF_PAIR = [PairFeature.ANSWER, PairFeature.COST, PairFeature.TOLD]
OF_PEER = [PeerFeature.HEARD_FROM, PeerFeature.IN_INBOX, PeerFeature.SPOKEN_TO]
OF_GAME = [GlobalFeature.DECISION, GlobalFeature.FIRST_SWEEP]
OF_PARTICIPANT = [SlotFeature.CLEARABLE, SlotFeature.COST, SlotFeature.CONFIRMED]  # Only the critic sees these.
SLOT_INPUTS = len(OF_SLOT) + len(ROLES) * len(OF_PAIR)
CONTEXT_INPUTS = len(OF_GAME) + len(ROLES) * (len(OF_PEER) + 1)
HIDDEN_INPUTS = 3 * len(OF_PARTICIPANT) + 2


class Inputs(NamedTuple):
    slots: Tensor  # (batch, slots, SLOT_INPUTS)
    context: Tensor  # (batch, CONTEXT_INPUTS)
    peers: Tensor  # (batch, roles): the index of the peer that has each role.


def actor_inputs(layout: TurnLayout, observations: Any) -> Inputs:
    parts, games = layout.split_observation(observations), np.arange(len(observations))[:, None]
    general, by_peer, by_slot = layout.base.split(parts.base)
    peers = parts.peers[..., ROLES].argmax(1)
    pairs = by_slot[..., len(SlotFeature) :].reshape(len(games), layout.num_slots, layout.num_peers, -1)
    slots = np.concatenate([by_slot[..., OF_SLOT], *pairs[..., OF_PAIR][games, :, peers].swapaxes(0, 1)], 2)
    before_me = parts.peers[games, peers, TurnPeerFeature.BEFORE_ME]
    context = np.concatenate([general[:, OF_GAME], *by_peer[games, peers][..., OF_PEER].swapaxes(0, 1), before_me], 1)
    return Inputs(torch.tensor(slots), torch.tensor(context), torch.tensor(peers))


def hidden_inputs(env: Any) -> Tensor:
    """What only the critic may see of each slot: the participants' features, its regret, and who has scheduled it."""
    layout = env.turn_layout
    by_slot = layout.base.split(layout.split_observation(env.participant_observations()).base)[2]
    chosen = (env.choices()[..., None] == np.arange(layout.num_slots)).sum(1)
    parts = [*by_slot[..., OF_PARTICIPANT].swapaxes(0, 1), np.stack([env.regrets(), chosen], 2)]
    return torch.from_numpy(np.concatenate(parts, 2, dtype=np.float32))


# The networks. All slots go through the same weights, and learn of each other by their mean and maximum.


def pooled(slots: Tensor, context: Tensor) -> Tensor:
    return torch.cat([slots.mean(1), slots.amax(1), context], 1)


class Logits(NamedTuple):
    slot: Tensor  # (batch, slots): which slot to confirm in talk, or to schedule at a decision.
    gates: Tensor  # (batch, 2, roles): whether to tell a role any costs, and whether to confirm the slot to it.
    tell: Tensor  # (batch, roles, slots): whether to tell a role the slot's cost.


class Actor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slot, self.context = nn.Linear(SLOT_INPUTS, WIDTH), nn.Linear(CONTEXT_INPUTS, WIDTH)
        self.own, self.shared = nn.Linear(WIDTH, WIDTH), nn.Linear(2 * WIDTH + CONTEXT_INPUTS, WIDTH)
        self.slot_head = nn.Linear(WIDTH, 1 + len(ROLES))
        self.gate_head = nn.Linear(WIDTH + CONTEXT_INPUTS, 2 * len(ROLES))
        # It starts out leaning to the confirmed slot. Otherwise seats stop confirming before any has learned to listen.
        self.trust = nn.Parameter(torch.tensor(3.0))
        with torch.no_grad():
            self.slot.weight *= 2  # The first messages must depend on the calendar, or no listener could learn.

    def forward(self, inputs: Inputs) -> Logits:
        hidden = (self.slot(inputs.slots) + self.context(inputs.context)[:, None]).relu()
        hidden = hidden + (self.own(hidden) + self.shared(pooled(hidden, inputs.context))[:, None]).relu()
        outputs, closed = self.slot_head(hidden), inputs.slots[..., OF_SLOT.index(SlotFeature.CLEARABLE)] == 0
        gates = self.gate_head(torch.cat([hidden.mean(1), inputs.context], 1)).unflatten(1, (2, len(ROLES)))
        slot = outputs[..., 0] + self.trust * inputs.slots[..., OF_SLOT.index(SlotFeature.CONFIRMED)]
        return Logits(slot.masked_fill(closed, -1e4), gates, outputs[..., 1:].transpose(1, 2))


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slot, self.context = nn.Linear(SLOT_INPUTS + HIDDEN_INPUTS, WIDTH), nn.Linear(CONTEXT_INPUTS, WIDTH)
        self.head = nn.Sequential(nn.Linear(2 * WIDTH + CONTEXT_INPUTS, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, 1))

    def forward(self, inputs: Inputs, hidden: Tensor) -> Tensor:
        slots = (self.slot(torch.cat([inputs.slots, hidden], 2)) + self.context(inputs.context)[:, None]).relu()
        values: Tensor = self.head(pooled(slots, inputs.context))
        return 0.3 * values[:, 0]  # A round's return is small.


# The actions. A whole turn has far too many values to explore, so the actor makes a few choices, which spell one.


class Choices(NamedTuple):
    slot: Tensor
    gates: Tensor
    tell: Tensor


def sample(logits: Logits) -> Choices:
    slot = torch.multinomial(logits.slot.softmax(1), 1)[:, 0]
    return Choices(slot, *(torch.rand(each.shape) < each.sigmoid() for each in (logits.gates, logits.tell)))


def likeliest(logits: Logits) -> Choices:
    return Choices(logits.slot.argmax(1), logits.gates > 0, logits.tell > 0)


def talks(inputs: Inputs) -> Tensor:
    return inputs.context[:, OF_GAME.index(GlobalFeature.DECISION)] == 0


def log_prob_and_entropy(inputs: Inputs, logits: Logits, choices: Choices) -> tuple[Tensor, Tensor]:
    """Both count only the choices that have an effect. The entropy is weighted."""
    in_talk = talks(inputs)[:, None, None]
    tells, confirms = (choices.gates & in_talk).unbind(1)
    picks, of_slots = confirms.any(1) | ~talks(inputs), logits.slot.log_softmax(1)
    log_prob = picks * of_slots.gather(1, choices.slot[:, None])[:, 0]
    entropy = -ENTROPY * picks * (of_slots.exp() * of_slots).sum(1)
    coins = (logits.gates, choices.gates, in_talk, GATE_ENTROPY), (logits.tell, choices.tell, tells[..., None], ENTROPY)
    for logit, heads, matters, weight in coins:
        log_prob = log_prob + (matters * logsigmoid(torch.where(heads, logit, -logit))).sum((1, 2))
        entropy = entropy + weight * (matters * (softplus(logit) - logit * logit.sigmoid())).sum((1, 2))
    return log_prob, entropy


def to_actions(layout: TurnLayout, inputs: Inputs, choices: Choices) -> Any:
    """The environment reads `say` only in talk, and `commit` only at a decision."""
    slot, gates, tell = (each.numpy() for each in choices)
    actions = np.zeros((len(slot), len(layout.nvec)), np.int64)
    parts, is_picked = layout.split_action(actions), slot[:, None, None] == np.arange(layout.num_slots)
    said = np.where(gates[:, 1, :, None] & is_picked, Say.CONFIRM, (gates[:, 0, :, None] & tell) * Say.COST)
    parts.say[np.arange(len(slot))[:, None], inputs.peers.numpy()] = said
    parts.commit[:, 0] = slot + 1
    return actions


# Training.


def stacked(rows: list[Any]) -> Any:
    """Join a rollout's steps, each a named tuple of batches, into one batch."""
    return type(rows[0])(*map(torch.cat, zip(*rows, strict=True)))


def rows_of(batch: Any, rows: Tensor) -> Any:
    return type(batch)(*(each[rows] for each in batch))


def train(seed: int, steps: int, num_envs: int) -> Actor:
    torch.manual_seed(seed)
    games = vector_env(num_envs, seed=seed, actions="turns", max_sweeps=SWEEPS, num_threads=1, copy=False, **GAME)
    env = RoundRewardWrapper(CurriculumWrapper(games, steps, **CURRICULUM))
    layout, actor, critic = env.turn_layout, Actor(), Critic()
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], betas=(0.9, 0.99), fused=True)
    observations, _ = env.reset()
    updates, scores, successes = -(-steps // (num_envs * ROLLOUT_STEPS)), [], []

    for update in range(1, updates + 1):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1.0, 0.02 + 2 * (1 - env.progress))
        exploration = env.curriculum.exploration(env.progress)

        # Play a rollout.
        all_inputs, all_hidden, all_choices = [], [], []
        log_probs, rewards, goes_on, advantages = torch.zeros((4, ROLLOUT_STEPS, num_envs))
        values = torch.zeros((ROLLOUT_STEPS + 1, num_envs))
        with torch.no_grad():
            for step in range(ROLLOUT_STEPS):
                inputs, hidden = actor_inputs(layout, observations), hidden_inputs(env)
                logits, values[step] = actor(inputs), critic(inputs, hidden)
                choices = sample(logits)
                log_probs[step] = log_prob_and_entropy(inputs, logits, choices)[0]
                observations, reward, terminated, _, info = env.step(to_actions(layout, inputs, choices))
                rewards[step], goes_on[step] = torch.tensor(reward), torch.tensor(~info["round_ended"])
                all_inputs.append(inputs)
                all_hidden.append(hidden)
                all_choices.append(choices)
                if terminated.any():
                    scores += info["final_info"]["score"][terminated].tolist()
                    successes += info["final_info"]["success_rate"][terminated].tolist()
            values[-1] = critic(actor_inputs(layout, observations), hidden_inputs(env))

        # Estimate advantages by GAE, with no discount. Each round is an episode.
        later = torch.zeros(num_envs)
        for step in reversed(range(ROLLOUT_STEPS)):
            later = rewards[step] + goes_on[step] * (values[step + 1] + GAE_LAMBDA * later) - values[step]
            advantages[step] = later
        returns = (advantages + values[:-1]).flatten()
        advantages = ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).flatten()

        # Update the networks.
        inputs, hidden, choices = stacked(all_inputs), torch.cat(all_hidden), stacked(all_choices)
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(returns)).chunk(MINIBATCHES):
                some = rows_of(inputs, rows)
                log_prob, entropy = log_prob_and_entropy(some, actor(some), rows_of(choices, rows))
                ratio = (log_prob - log_probs.flatten()[rows]).exp()
                clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
                gain = torch.minimum(ratio * advantages[rows], clipped * advantages[rows])
                error = (critic(some, hidden[rows]) - returns[rows]).square()
                optimizer.zero_grad()
                (error - gain - exploration * entropy).mean().backward()
                nn.utils.clip_grad_norm_(actor.parameters(), MAX_GRAD_NORM)
                optimizer.step()

        if scores and update % max(1, updates // 20) == 0:
            figures = f"success {fmean(successes):.1%}, score {fmean(scores):.3f}"
            print(f"{env.progress:4.0%} of the steps, {time.process_time():.0f} CPU seconds: {figures}", flush=True)
            scores, successes = [], []
    return actor


# Evaluation, in the real game.


class Mappo(Policy):
    """Plays the actor's likeliest choices, from a view."""

    def __init__(self, actor: Actor) -> None:
        self.actor, self.encoder = actor, TurnEncoder()

    @classmethod
    def from_spec(cls, path: str) -> "Mappo":
        actor = Actor()
        actor.load_state_dict(torch.load(path, weights_only=True))
        return cls(actor)

    def act(self, view: View) -> Turn:
        if not view.is_participant or (view.phase is Phase.TALK and view.sweep >= SWEEPS):
            return []
        layout = self.encoder.layout(view)
        inputs = actor_inputs(layout, self.encoder.observe(view)[None])
        with torch.no_grad():
            choices = likeliest(self.actor(inputs))
        return self.encoder.turn(view, to_actions(layout, inputs, choices)[0])


def evaluate(actor: Actor, count: int, seed: int) -> None:
    tasks, scores = generate_scenarios(count, seed=seed, like="varied"), {}
    teams: dict[str, Any] = {"silent": "silent", "imap": "imap", "mappo": lambda: Mappo(actor)}
    for name, team in teams.items():
        games = [play(task, team).metrics() for task in tasks]
        scores[name], success = fmean(game.score for game in games), fmean(game.success_rate for game in games)
        cost, vps = fmean(game.excess_cost for game in games), fmean(game.vps for game in games)
        print(f"{name:6} success {success:6.1%}, excess cost {cost:6.1f}, VPS {vps:5.1f}, score {scores[name]:.3f}")
    closed = (scores["mappo"] - scores["silent"]) / (scores["imap"] - scores["silent"])
    print(f"mappo closed {closed:.0%} of the gap from silent to imap, on {count} tasks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="seeds the networks and the training games")
    parser.add_argument("--steps", type=int, default=2_000_000, help="the turns to train for")
    parser.add_argument("--envs", type=int, default=512, help="the games played side by side")
    parser.add_argument("--out", type=Path, help="a new file for the actor's weights (default: mappo-SEED.pt)")
    parser.add_argument("--tasks", type=int, default=1000, help="the number of fresh tasks to evaluate on")
    parser.add_argument("--task-seed", type=int, default=100, help="seeds those tasks; tune on another")
    args = parser.parse_args()
    args.out = args.out or Path(f"mappo-{args.seed}.pt")
    if args.out.exists():
        parser.error(f"{args.out} exists; move it away, or give another --out")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)  # The networks are too small to gain from more.
    trained = train(args.seed, args.steps, args.envs)
    torch.save(trained.state_dict(), args.out)
    evaluate(trained, args.tasks, args.task_seed)
