"""A training run: imitation, then PPO, with evaluations and checkpoints on the way."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from calbench_agents import Learned, make_policy
from calbench_agents.learned.files import save_network
from calbench_agents.learned.loading import POLICY_FILE, pinned_weights
from calbench_env.errors import FieldError, InputError, brief
from calbench_env.files import StrPath
from calbench_training import curve, folder
from calbench_training.demonstrations import demonstrate
from calbench_training.evaluation import held_out
from calbench_training.identity import default_folder, identify, starting_policy
from calbench_training.imitation import fit
from calbench_training.machine import torch_on
from calbench_training.ppo import Learner
from calbench_training.recipe import Recipe
from calbench_training.seating import stream_seed

_SECONDS_BETWEEN_CHECKPOINTS = 5
_REFERENCES = ("imap", "silent")

OnProgress = Callable[[str, int, int], object]
OnEvaluation = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True)
class Training:
    """A finished run."""

    folder: Path
    weights: Path
    curve: list[dict[str, Any]]
    references: dict[str, dict[str, float]]
    """The figures of scripted policies in the learner's place, on the same held-out games."""
    seconds: float
    env_share: float | None
    """The share of PPO's time that went on stepping the environments, scripted teammates included."""


@pinned_weights()
def train(
    recipe: Recipe,
    out: StrPath | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    on_start: Callable[[Path, bool], object] = lambda *_: None,
    on_progress: OnProgress = lambda *_: None,
    on_evaluation: OnEvaluation = lambda _: None,
) -> Training:
    """Train as `calbench train` does. The same call again resumes.

    `on_start` gets the folder, and whether the run was begun before; `on_progress`, what is being done, how much of it
    is done and its total; `on_evaluation`, each row of the curve.
    """
    if not isinstance(recipe, Recipe):
        raise FieldError("recipe", f"should be a Recipe, as from load_recipe, got {brief(recipe)}")
    for setting, effect in (("critic_first", "PPO will not change the policy"), ("free_talk", "talk will never cost")):
        if 0 < recipe.ppo.steps <= getattr(recipe.ppo, setting):
            warnings.warn(f"ppo.{setting} is no less than ppo.steps, so {effect}", stacklevel=3)
    start = starting_policy(recipe)
    identity = identify(recipe, start)
    home = default_folder(identity) if out is None else Path(out)
    with torch_on(device, threads) as where, folder.open_folder(home, identity) as checkpoint:
        on_start(home, checkpoint.policy is not None)
        on_progress("Setting up (the first use compiles)", 0, 1)
        run = _Run(recipe, home.absolute(), checkpoint, start, where, on_progress, on_evaluation)
        with closing(run.learner.logger):
            run.imitate()
            run.reinforce()
            run.save()
    share = checkpoint.env_seconds / checkpoint.ppo_seconds if checkpoint.ppo_seconds else None
    return Training(home, home / POLICY_FILE, checkpoint.curve, checkpoint.references, checkpoint.seconds, share)


class _Run:
    def __init__(
        self,
        recipe: Recipe,
        home: Path,
        checkpoint: folder.Checkpoint,
        start: Learned | None,
        device: torch.device,
        on_progress: OnProgress,
        on_evaluation: OnEvaluation,
    ) -> None:
        self.recipe, self.home, self.checkpoint = recipe, home, checkpoint
        self.on_progress, self.on_evaluation = on_progress, on_evaluation
        self._saved_at = perf_counter()
        self.learner = Learner(
            recipe, recipe.network if start is None else start.network.size, checkpoint.steps, device
        )
        self.learner.set_logger(Logger(None, [TensorBoardOutputFormat(str(home / folder.LOGS))]))
        self.policy = self.learner.policy
        if checkpoint.policy is not None and checkpoint.optimizer is not None:
            self.policy.load_state_dict(checkpoint.policy)
            self.policy.optimizer.load_state_dict(checkpoint.optimizer)
        elif start is not None:
            arrays = start.network.arrays
            self.policy.actor.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        for row in checkpoint.curve:
            on_evaluation(row)
        if not checkpoint.references:
            checkpoint.references = {name: held_out(recipe, partial(make_policy, name)) for name in _REFERENCES}

    def imitate(self) -> None:
        settings, done, actor = self.recipe.imitation, self.checkpoint, self.policy.actor
        if settings.teacher is None or done.lessons == settings.lessons:
            return
        lessons = []
        for lesson in range(settings.lessons):
            name = f"Lesson {lesson + 1} of {settings.lessons}"
            examples = folder.load_lesson(self.home, lesson)
            if examples is None:
                student = actor.export() if lesson else None
                examples = demonstrate(self.recipe, lesson, student, self._counter(f"{name}: playing", settings.games))
                folder.save_lesson(self.home, lesson, examples)
            lessons.append(examples)
            if lesson >= done.lessons:
                seed = stream_seed(self.recipe.seed, "fit", lesson)
                loss = fit(actor, lessons, settings, seed, self._counter(f"{name}: fitting", settings.epochs))
                self.learner.logger.record("imitation/loss", loss)
                self.learner.logger.dump(lesson + 1)
                done.lessons = lesson + 1
                self._save_weights("imitation.npz")
                self._evaluate(f"lesson {lesson + 1}")

    def reinforce(self) -> None:
        total, times, done, learner = self.recipe.ppo.steps, self.recipe.evaluation.times, self.checkpoint, self.learner
        folder.drop_lessons(self.home)
        if not done.curve:
            self._evaluate("start")
        while done.steps < total:
            self.on_progress("PPO", done.steps, total)
            before, began, in_env = done.steps, perf_counter(), learner.games.seconds
            learner.learn_once()
            done.steps = learner.num_timesteps
            done.ppo_seconds += perf_counter() - began
            done.env_seconds += learner.games.seconds - in_env
            if min(done.steps, total) * times // total > before * times // total:
                self._evaluate("ppo")
            elif perf_counter() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()

    def save(self) -> None:
        """The checkpoint is the record, and every other file can be made from it."""
        self._save_checkpoint()
        curve.write_csv(self.home / "curve.csv", self.checkpoint.curve)
        curve.draw(self.home / "curve.png", {"learned": self.checkpoint.curve}, self.checkpoint.references)

    def _evaluate(self, stage: str) -> None:
        done, logger = self.checkpoint, self.learner.logger
        figures = held_out(self.recipe, partial(Learned, self.policy.actor.export()))
        seconds = round(done.seconds + perf_counter() - self._saved_at, 1)
        done.curve.append({"stage": stage, "steps": done.steps, "seconds": seconds} | figures)
        for name, value in figures.items():
            logger.record(f"held_out/{name}", value)
        logger.dump(done.steps)
        self.save()
        self.on_evaluation(done.curve[-1])

    def _save_checkpoint(self) -> None:
        done, now = self.checkpoint, perf_counter()
        if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
            raise InputError("training has diverged; try a lower learning rate. The last checkpoint is kept")
        done.seconds, self._saved_at = done.seconds + now - self._saved_at, now
        done.policy, done.optimizer = self.policy.state_dict(), self.policy.optimizer.state_dict()
        folder.save_checkpoint(self.home, done)
        self._save_weights(POLICY_FILE)

    def _save_weights(self, name: str) -> None:
        origin = {"recipe": self.recipe.model_dump(mode="json"), "steps": self.checkpoint.steps}
        save_network(self.home / name, self.policy.actor.export(), origin)

    def _counter(self, what: str, total: int) -> Callable[[], object]:
        done = count(1)
        return lambda: self.on_progress(what, next(done), total)
