"""Imitation learning (DAgger): a teacher labels each turn of some games, and the actor is fitted to its choices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from calbench_agents import Learned
from calbench_agents.learned import roles
from calbench_agents.learned.network import WITH_A_VALUE, TurnNetwork, Vocabulary
from calbench_agents.loading.teammates import policy_makers
from calbench_env import Ask, Confirm, InputError, Move, Phase, Schedule, Send, Turn, View
from calbench_env.aec import CalBenchEnv
from calbench_env.encoding import peers
from calbench_env.encoding.encoder import checked_turn
from calbench_env.errors import FieldError, brief
from calbench_env.rules.checks import InvalidTurnError
from calbench_env.single import PolicyMaker
from calbench_env.turns import Say, TurnEncoder
from calbench_training.episodes import play_game, stream_seed, teammate_makers
from calbench_training.ppo.networks import Choices, Distribution, logits_of
from calbench_training.recipe import Recipe

# The lowest probability of sampling an example, so that the network does not forget those it already gets right.
_MIN_SAMPLING_PROB = 0.15
_EASY_LOSS = 0.02


class Examples(NamedTuple):
    """A row for each turn: the network's inputs, in half precision, who would hear it, and the teacher's choices."""

    inputs: NDArray[np.float16]
    listeners: NDArray[np.int64]
    picked: NDArray[np.int64]
    gates: NDArray[np.bool_]
    said: NDArray[np.int8]


def example_of(view: View, turn: Turn, vocabulary: Vocabulary) -> Examples | None:
    """The choices that come nearest to a turn, or None if the network would not be run. It raises if there are none.

    A stated value becomes the truth, even if the teacher lied.
    """
    seen, peer_roles = TurnEncoder().observe(view).tolist(), [0] * (view.num_agents - 1)
    slots = view.num_slots
    if (task := roles.write_roles(seen, slots, vocabulary.sweeps, vocabulary.moves, peer_roles)) == roles.IDLE:
        return None
    inputs = np.zeros(roles.CONTEXT_INPUTS + slots * roles.SLOT_INPUTS, np.float32)
    roles.write_inputs(seen, slots, vocabulary.moves, peer_roles, inputs)
    barred = inputs[roles.CONTEXT_INPUTS :].reshape(slots, -1) @ vocabulary.barring >= 1
    role_of, kinds = dict(zip(peers(view), peer_roles, strict=True)), vocabulary.options[:, 0].tolist()
    picked, gates, said = None, np.zeros(roles.GATES, np.bool_), np.zeros((roles.ROLES, slots), np.int8)
    for action in checked_turn(view, turn):
        picked = action.slot if isinstance(action, Schedule) else picked
        if not isinstance(action, Send):
            continue
        if action.text:
            raise InputError("the network writes no text")
        for role, statement in product({role_of[agent] for agent in action.to} - {roles.NO_ROLE}, action.statements):
            if isinstance(statement, Move) or statement.about is not None:
                raise InputError("the network copies no move, and speaks only of itself")
            kind = Say.NOTHING if isinstance(statement, Ask) else Say[statement.kind.upper()]
            if kind in WITH_A_VALUE and kind not in kinds:  # Any answer stands in for another.
                kind = next((each for each in kinds if each in WITH_A_VALUE), kind)
            if statement.kind not in vocabulary.statements and (kind not in kinds or isinstance(statement, Ask)):
                raise InputError(f"turns.statements has no {statement.kind}")
            if not view.is_participant and isinstance(statement, Ask | Confirm):
                raise InputError("outside its own rounds the network only answers")
            if isinstance(statement, Confirm):
                picked, gates[roles.CONFIRM + role] = statement.slot, True
            elif isinstance(statement, Ask):
                gates[[roles.SPEAK + role, roles.ASK + role]] = True
            elif not barred[statement.slot, roles.STATEMENTS_AT + (kinds.index(kind) - 1) * roles.ROLES + role]:
                gates[roles.SPEAK + role], said[role, statement.slot] = True, kinds.index(kind)
    if picked is None and task == roles.DECIDES:
        return None  # The teacher declines, which the network never does.
    if picked is not None and barred[picked, roles.PICK]:
        raise InputError("the network picks only a slot that it can book")
    listeners = np.array([peer_roles.count(role) * (task == roles.TALKS) for role in range(roles.ROLES)])
    return Examples(inputs.astype(np.float16), listeners, np.array(picked or 0), gates, said.ravel())


def teacher_makers(recipe: Recipe) -> list[PolicyMaker]:
    assert recipe.imitation.teacher is not None
    return policy_makers("imitation.teacher", recipe.imitation.teacher, recipe.shape[0], recipe.shape)


def demonstrate(recipe: Recipe, number: int, student: TurnNetwork | None, on_game: Callable[[], object]) -> Examples:
    """Play one lesson's games. If there is a `student`, it plays some of the turns that the teacher labels (DAgger)."""
    settings, teachers, variants = recipe.imitation, teacher_makers(recipe), recipe.variants(recipe.imitation)
    lesson = _Lesson(recipe, student, Random(stream_seed(recipe.seed, "lesson", number)))
    setups = [(CalBenchEnv(**v.env, actions="turns"), teammate_makers(v.teammates, recipe.shape)) for v in variants]
    for env, teammates in lesson.rng.choices(setups, [variant.share for variant in variants], k=settings.games):
        play_game(env, lambda seat: _DaggerSeat(teachers[seat], lesson), teammates, lesson.rng)
        on_game()
    if len(lesson.failures) > lesson.turns / 2 or not lesson.rows:
        problem = f"{len(lesson.failures):,} of {settings.teacher}'s {lesson.turns:,} turns cannot be imitated"
        raise FieldError("imitation.teacher", ": ".join([problem, *lesson.failures[-1:]]))
    return Examples(*(np.array(column) for column in zip(*lesson.rows, strict=True)))


@dataclass
class _Lesson:
    """What the seats of a lesson's games share, and what they record."""

    recipe: Recipe
    student: TurnNetwork | None
    rng: Random
    rows: list[Examples] = field(default_factory=list)
    turns: int = 0  # Passes do not count.
    failures: list[str] = field(default_factory=list)  # For each turn that the network cannot play, why not.

    def record(self, view: View, turn: Turn) -> None:
        self.turns += bool(turn)
        try:
            self.rows += filter(None, [example_of(view, turn, self.recipe.vocabulary)])
        except (InputError, InvalidTurnError) as error:
            self.failures.append(str(error))


class _DaggerSeat:
    """A policy that records the teacher's turn, and then plays that turn, the student's turn or a pass."""

    def __init__(self, make_teacher: PolicyMaker, lesson: _Lesson) -> None:
        self._make_teacher, self._lesson, self._round = make_teacher, lesson, -1
        self._student = None if lesson.student is None else Learned(lesson.student)

    def act(self, view: View) -> Turn:
        settings, rng = self._lesson.recipe.imitation, self._lesson.rng
        if view.round != self._round:  # Observations omit earlier rounds, so the teacher must forget them too.
            self._round, self._teacher = view.round, self._make_teacher()
            if hasattr(self._teacher, "reset"):
                self._teacher.reset(rng.getrandbits(32))
        turn = self._teacher.act(view)
        if not isinstance(turn, (list, tuple)):
            raise FieldError("imitation.teacher", f"act must return a list of actions ([] to pass), got {brief(turn)}")
        # The leader is never silenced, since that would just end the talk phase.
        if view.phase is Phase.TALK and not view.is_leader and rng.random() < settings.silences:
            self._lesson.record(view, [])
            return []
        self._lesson.record(view, turn)
        return self._student.act(view) if self._student is not None and rng.random() < settings.own_turns else turn


def fit(
    actor: torch.nn.Module, lessons: Sequence[Examples], recipe: Recipe, seed: int, on_epoch: Callable[[], object]
) -> float:
    """Minimise cross-entropy, and return the mean of each example's most recent loss.

    Most turns are passes and routine answers, which are learned at once. So each epoch after the first samples examples
    in proportion to their last loss, with importance weights that keep the gradient unbiased.
    """
    settings = recipe.imitation
    inputs, listeners, *choices = (torch.from_numpy(np.concatenate(part)) for part in zip(*lessons, strict=True))
    device, rng = next(actor.parameters()).device, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(actor.parameters(), settings.learning_rate, (0.9, 0.99), fused=True)
    losses = torch.ones(len(inputs))
    for epoch in range(settings.epochs):
        probs = (losses / _EASY_LOSS).clamp(_MIN_SAMPLING_PROB, 1)
        drawn = torch.bernoulli(probs, generator=rng).nonzero()[:, 0]
        batches = drawn[torch.randperm(len(drawn), generator=rng)].split(settings.batch_size)
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 1) / (len(batches) + 1)) / settings.epochs
            optimizer.param_groups[0]["lr"] = settings.learning_rate * min(20 * progress, 1 - progress)
            logits = logits_of(actor, inputs[batch].to(device, torch.float32), recipe.vocabulary)
            chosen = Choices(*(each[batch].to(device) for each in choices))
            loss = -Distribution(logits, listeners[batch].to(device)).log_prob(chosen)
            losses[batch] = loss.detach().cpu()
            optimizer.zero_grad()
            (loss / probs[batch].to(device)).mean().backward()
            torch.nn.utils.clip_grad_norm_(actor.parameters(), 1.0)
            optimizer.step()
        on_epoch()
    return float(losses.mean())
