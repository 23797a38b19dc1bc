"""A training run: imitation, then PPO, with evaluations and checkpoints on the way."""

import shutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from calbench_agents import Learned, make_policy
from calbench_agents.learned.network import sweeps_of_recipe
from calbench_agents.learned.weights import AnyNetwork, pack_network, pinned_weights
from calbench_env import InputError
from calbench_env.errors import FieldError
from calbench_env.io.files import StrPath, digest, to_line, write_atomically
from calbench_training.episodes import stream_seed
from calbench_training.imitation import demonstrate, fit
from calbench_training.recipe import Recipe
from calbench_training.trainer import curve, folder
from calbench_training.trainer.setup import Learner, identify, learner_class_for, starting_policy, torch_on
from calbench_training.turn_ppo.networks import ActorClass

_SECONDS_BETWEEN_CHECKPOINTS = 5
_REFERENCES = ("imap", "silent")
_UNSET = {"rllib": None, "turns": None, "actor": None}  # An identity omits these, but a folder must match in them.

OnProgress = Callable[[str, int, int], object]
OnEvaluation = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True)
class Training:
    """The result of a finished training run."""

    folder: Path
    weights: Path
    """The weights file; seat 0's file if each seat has its own network."""
    curve: list[dict[str, Any]]
    """The rows of curve.csv: one for each evaluation."""
    references: dict[str, dict[str, float]]
    """The metrics of scripted policies in the learner's place, on the same held-out games."""
    seconds: float
    env_share: float | None
    """The share of PPO's time that went on stepping the environments, scripted teammates included."""
    team: str
    """The SPEC that plays the weights."""
    shortfall: str | None
    """If the curriculum never reached the real game, where it ended. `train` also warns of that."""


@pinned_weights()
def train(
    recipe: Recipe,
    out: StrPath | None = None,
    *,
    device: str = "cpu",
    threads: int | None = None,
    ray: str | None = None,
    on_start: Callable[[Path, bool], object] = lambda *_: None,
    on_progress: OnProgress = lambda *_: None,
    on_evaluation: OnEvaluation = lambda _: None,
    callback: BaseCallback | None = None,
    actor: ActorClass | None = None,
) -> Training:
    """Train as `calbench train` does. Repeating the call resumes the run.

    `ray` is the address of a cluster for RLlib's runners, which otherwise get a local instance.
    The callbacks are `on_start(folder, resumed)`, `on_progress(activity, done, total)` and `on_evaluation(curve_row)`.
    `callback` is one of Stable-Baselines3's; if it returns False, the run is saved and ends early.
    `actor` is a class of your own for the network of a recipe with whole turns.
    """
    for setting, effect in (("critic_first", "PPO will not change the policy"), ("free_talk", "talk will stay free")):
        if 0 < recipe.ppo.steps <= getattr(recipe.ppo, setting):
            warnings.warn(f"ppo.{setting} is at least ppo.steps, so {effect}; lower it with --set", stacklevel=3)
    if callback is not None and recipe.rllib is not None:
        raise FieldError("callback", "is for Stable-Baselines3, and this recipe is for RLlib")
    if actor is not None and recipe.turns is None:
        raise FieldError("actor", "is for a recipe with the table turns")
    if actor is not None and recipe.start_from is not None:
        raise FieldError("actor", "starts from random weights, so it cannot go with start_from")
    start = starting_policy(recipe)
    identity = identify(recipe, start, actor)
    # The default folder is named after the identity, so that the same run resumes and any other starts afresh.
    out_dir = Path(f"runs/train-{digest([to_line(identity)])[:10]}" if out is None else out)
    with (
        torch_on(device, threads) as torch_device,
        learner_class_for(recipe, ray, actor) as make_learner,
        folder.open_folder(out_dir, _UNSET | identity, curve.scores_own_seat(recipe)) as checkpoint,
        closing(Logger(None, [TensorBoardOutputFormat(str(out_dir.absolute() / folder.LOGS))])) as logger,
    ):
        on_start(out_dir, checkpoint.policy is not None)
        on_progress("Setting up (the first use is slow)", 0, 1)
        size = recipe.network if start is None else start.network.size
        with closing(make_learner(recipe, size, checkpoint.steps, torch_device, logger)) as learner:
            run = _Run(recipe, out_dir.absolute(), checkpoint, learner, logger, on_progress, on_evaluation)
            learner.callback = callback
            run.restore(start)
            run.imitate()
            run.run_ppo()
            run.save()
            shortfall = learner.shortfall
    if shortfall is not None:
        advice = "resume it" if checkpoint.steps < recipe.ppo.steps else "train with more --steps, in another folder"
        warnings.warn(f"the real game was never reached: {shortfall}; {advice}", stacklevel=3)
    share = checkpoint.env_seconds / checkpoint.ppo_seconds if checkpoint.env_seconds else None
    files = [out_dir / name for name in folder.weights_files(recipe.networks)]
    team = ",".join(f"learned:{file}" for file in files)
    return Training(
        out_dir, files[0], checkpoint.curve, checkpoint.references, checkpoint.seconds, share, team, shortfall
    )


@dataclass
class _Run:
    recipe: Recipe
    out_dir: Path
    checkpoint: folder.Checkpoint
    learner: Learner
    logger: Logger
    on_progress: OnProgress
    on_evaluation: OnEvaluation
    _saved_at: float = field(default_factory=perf_counter)

    def restore(self, start: Learned | None) -> None:
        done = self.checkpoint
        if done.policy is not None and done.optimizer is not None:
            with folder.reporting_misfit(self.out_dir):
                self.learner.policy.load_state_dict(done.policy)
                self.learner.restore_optimizer(done.optimizer)
            for name, network in self._networks().items():
                folder.require_replaceable(self.out_dir / name, network.arrays, done.steps)
        elif start is not None:
            self._load_into_actors({name: torch.tensor(array) for name, array in start.network.arrays.items()})
        for row in done.curve:
            self.on_evaluation(row)
        if not done.references:
            done.references = {name: self._evaluate_scripted(name) for name in _REFERENCES}

    def imitate(self) -> None:
        settings, done, actor = self.recipe.imitation, self.checkpoint, self.learner.actors[0]
        if settings.teacher is None or done.lessons == settings.lessons:
            return
        lessons = []
        for lesson in range(settings.lessons):
            name = f"Lesson {lesson + 1} of {settings.lessons}"
            examples = folder.load_lesson(self.out_dir, lesson)
            if examples is None:
                student = actor.export() if lesson else None
                examples = demonstrate(self.recipe, lesson, student, self._counter(f"{name}: playing", settings.games))
                folder.save_lesson(self.out_dir, lesson, examples)
            lessons.append(examples)
            if lesson >= done.lessons:
                seed = stream_seed(self.recipe.seed, "fit", lesson)
                loss = fit(actor, lessons, settings, seed, self._counter(f"{name}: fitting", settings.epochs))
                self.logger.record("imitation/loss", loss)
                self.logger.dump(lesson + 1)
                done.lessons = lesson + 1
                self._load_into_actors(actor.state_dict())
                done.imitation = {key: tensor.cpu().clone() for key, tensor in actor.state_dict().items()}
                self._evaluate(f"lesson {lesson + 1}")

    def run_ppo(self) -> None:
        total, times, done, learner = self.recipe.ppo.steps, self.recipe.evaluation.times, self.checkpoint, self.learner
        shutil.rmtree(self.out_dir / folder.LESSONS, ignore_errors=True)
        if not done.curve:
            self._evaluate("start")
        while done.steps < total:
            self.on_progress("PPO", done.steps, total)
            before, began, in_env = done.steps, perf_counter(), learner.env_seconds
            learner.learn_once()
            done.steps = learner.num_timesteps
            done.ppo_seconds += perf_counter() - began
            done.env_seconds += learner.env_seconds - in_env
            if learner.stopped:
                self._evaluate("ppo")
                break
            if min(done.steps, total) * times // total > before * times // total:
                self._evaluate("ppo")
            elif perf_counter() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()
        last = done.curve[-1]
        if any(value is None for name, value in last.items() if name != "score_margin"):
            # An upgraded row lacks some figures. The last one's can be measured, since its weights are still here.
            last |= {name: value for name, value in self._evaluate_learned().items() if last.get(name) is None}

    def save(self) -> None:
        """Write the checkpoint, and the weights and learning curve that derive from it."""
        self._save_checkpoint()
        if self.checkpoint.imitation is not None:
            arrays = {name: tensor.numpy() for name, tensor in self.checkpoint.imitation.items()}
            self._save_weights(folder.IMITATION_FILE, replace(self.learner.export()[0], arrays=arrays), steps=0)
        curve.write_csv(self.out_dir / folder.CURVE_FILE, self.checkpoint.curve)
        curve.draw(self.out_dir / folder.PLOT_FILE, {"learned": self.checkpoint.curve}, self.checkpoint.references)

    def _evaluate(self, stage: str) -> None:
        done, logger = self.checkpoint, self.logger
        figures = self._evaluate_learned()
        seconds = round(done.seconds + perf_counter() - self._saved_at, 1)
        done.curve.append({"stage": stage, "steps": done.steps, "seconds": seconds} | figures)
        for name, value in figures.items():
            own = "own_" if "team_score" in figures and name.startswith("score") else ""
            logger.record(f"held_out/{own}{name}", value)
        logger.dump(done.steps)
        self.save()
        self.on_evaluation(done.curve[-1])

    def _evaluate_learned(self) -> dict[str, float]:
        networks = self.learner.export()
        return curve.evaluate_held_out(self.recipe, lambda seat: Learned(networks[seat % len(networks)]))

    def _evaluate_scripted(self, name: str) -> dict[str, Any]:
        return curve.evaluate_held_out(self.recipe, lambda _seat: make_policy(name))

    def _save_checkpoint(self) -> None:
        done, now = self.checkpoint, perf_counter()
        if not all(parameter.isfinite().all() for parameter in self.learner.policy.parameters()):
            raise InputError("training has diverged; try a lower learning rate. The last checkpoint is kept")
        done.seconds, self._saved_at = done.seconds + now - self._saved_at, now
        done.policy, done.optimizer = self.learner.policy.state_dict(), self.learner.optimizer_state()
        folder.save_checkpoint(self.out_dir, done)
        for name, network in self._networks().items():
            self._save_weights(name, network, done.steps)

    def _networks(self) -> dict[str, AnyNetwork]:
        """The learner's networks, by the names of their files."""
        return dict(zip(folder.weights_files(self.recipe.networks), self.learner.export(), strict=True))

    def _save_weights(self, name: str, network: AnyNetwork, steps: int) -> None:
        recipe = self.recipe.stored()
        network = replace(network, sweeps=sweeps_of_recipe(recipe))
        write_atomically(self.out_dir / name, [pack_network(network, {"recipe": recipe, "steps": steps})])

    def _load_into_actors(self, weights: Mapping[str, torch.Tensor]) -> None:
        for actor in self.learner.actors:
            actor.load_state_dict(weights)

    def _counter(self, what: str, total: int) -> Callable[[], object]:
        done = count(1)
        return lambda: self.on_progress(what, next(done), total)
