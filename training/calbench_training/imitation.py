"""Imitation learning (DAgger): a teacher labels each turn of some games, and the actor is fitted to its actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from calbench_agents import Learned
from calbench_agents.learned.network import Network
from calbench_agents.loading.teammates import policy_makers
from calbench_env import InputError, Phase, Turn, View
from calbench_env.aec import CalBenchEnv
from calbench_env.encoding import Encoder, GlobalAction, spell
from calbench_env.encoding.layout import Mask
from calbench_env.errors import FieldError, brief
from calbench_env.single import PolicyMaker
from calbench_training.actor import Actor, masked_log_probs
from calbench_training.episodes import play_game, stream_seed, teammate_makers
from calbench_training.recipe import Imitation, Recipe

# The lowest probability of sampling an example, so that the network does not forget those it already gets right.
_MIN_SAMPLING_PROB = 0.15
_EASY_LOSS = 0.02


class Examples(NamedTuple):
    """Training examples, one row per step. Half precision is ample for features, and halves the memory."""

    observations: NDArray[np.float16]
    masks: Mask
    actions: NDArray[np.int64]


def teacher_makers(recipe: Recipe) -> list[PolicyMaker]:
    assert recipe.imitation.teacher is not None
    return policy_makers("imitation.teacher", recipe.imitation.teacher, recipe.shape[0], recipe.shape)


def demonstrate(recipe: Recipe, number: int, student: Network | None, on_game: Callable[[], object]) -> Examples:
    """Play one lesson's games. If there is a `student`, it plays some of the turns that the teacher labels (DAgger)."""
    settings, teachers, variants = recipe.imitation, teacher_makers(recipe), recipe.variants(recipe.imitation)
    lesson = _Lesson(settings, student, Random(stream_seed(recipe.seed, "lesson", number)))
    setups = [(CalBenchEnv(**v.env), teammate_makers(v.teammates, recipe.shape)) for v in variants]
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

    settings: Imitation
    student: Network | None
    rng: Random
    rows: list[tuple[NDArray[np.float16], Mask, int]] = field(default_factory=list)
    turns: int = 0  # Passes do not count.
    failures: list[str] = field(default_factory=list)  # For each turn that integer actions cannot spell, why not.

    def record(self, encoder: Encoder, view: View, turn: Turn) -> None:
        self.turns += bool(turn)
        try:
            actions: Sequence[int] = spell(view, turn) if turn else [GlobalAction.END]
        except InputError as error:
            self.failures.append(str(error))
            return
        encoder.begin(view)
        for action in actions:
            self.rows.append((encoder.observation().astype(np.float16), encoder.action_mask(), action))
            encoder.step(action)


class _DaggerSeat:
    """A policy that records the teacher's turn, and then plays that turn, the student's turn or a pass."""

    def __init__(self, make_teacher: PolicyMaker, lesson: _Lesson) -> None:
        self._make_teacher, self._lesson, self._round = make_teacher, lesson, -1
        self._student = None if lesson.student is None else Learned(lesson.student)

    def act(self, view: View) -> Turn:
        settings, rng = self._lesson.settings, self._lesson.rng
        if view.round != self._round:  # Observations omit earlier rounds, so the teacher must forget them too.
            self._round, self._teacher, self._encoder = view.round, self._make_teacher(), Encoder(view)
            if hasattr(self._teacher, "reset"):
                self._teacher.reset(rng.getrandbits(32))
        turn = self._teacher.act(view)
        if not isinstance(turn, (list, tuple)):
            raise FieldError("imitation.teacher", f"act must return a list of actions ([] to pass), got {brief(turn)}")
        # The leader is never silenced, since that would just end the talk phase.
        if view.phase is Phase.TALK and not view.is_leader and rng.random() < settings.silences:
            self._lesson.record(self._encoder, view, [])
            return []
        self._lesson.record(self._encoder, view, turn)
        return self._student.act(view) if self._student is not None and rng.random() < settings.own_turns else turn


def fit(
    actor: Actor, lessons: Sequence[Examples], settings: Imitation, seed: int, on_epoch: Callable[[], object]
) -> float:
    """Minimise cross-entropy, and return the mean of each example's most recent loss.

    Most steps are passes and routine answers, which are learned at once. So each epoch after the first samples examples
    in proportion to their last loss, with importance weights that keep the gradient unbiased.
    """
    observations, masks, actions = (torch.from_numpy(np.concatenate(part)) for part in zip(*lessons, strict=True))
    device, rng = next(actor.parameters()).device, torch.Generator().manual_seed(seed)
    optimizer = torch.optim.AdamW(actor.parameters(), settings.learning_rate, (0.9, 0.99), fused=True)
    losses = torch.ones(len(actions))
    for epoch in range(settings.epochs):
        probs = (losses / _EASY_LOSS).clamp(_MIN_SAMPLING_PROB, 1)
        drawn = torch.bernoulli(probs, generator=rng).nonzero()[:, 0]
        batches = drawn[torch.randperm(len(drawn), generator=rng)].split(settings.batch_size)
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 1) / (len(batches) + 1)) / settings.epochs
            optimizer.param_groups[0]["lr"] = settings.learning_rate * min(20 * progress, 1 - progress)
            logits, _ = actor(observations[batch].to(device, torch.float32))
            loss = -masked_log_probs(logits, masks[batch]).gather(1, actions[batch, None].to(device))[:, 0]
            losses[batch] = loss.detach().cpu()
            optimizer.zero_grad()
            (loss / probs[batch].to(device)).mean().backward()
            torch.nn.utils.clip_grad_norm_(actor.parameters(), 1.0)
            optimizer.step()
        on_epoch()
    return float(losses.mean())
