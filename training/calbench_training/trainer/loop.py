"""A training run: its set-up, imitation and then PPO, with evaluations and checkpoints on the way."""

import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd
import torch
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.type_aliases import MaybeCallback

from calbench_agents import Emergent, Learned, make_policy
from calbench_agents.learned.network import TurnNetwork, Vocabulary
from calbench_agents.learned.policy import pinned_weights
from calbench_agents.loading.specs import policy_digest, resolve
from calbench_agents.loading.teams import Team
from calbench_env import InputError
from calbench_env.errors import FieldError, brief, errors_of, require_integer
from calbench_env.io.files import StrPath, digest, to_line, write_atomically
from calbench_env.version import ENV_VERSION
from calbench_training.episodes import evaluate_held_out, stream_seed, teammate_makers
from calbench_training.imitation import demonstrate, fit, teacher_makers
from calbench_training.ppo.callbacks import StoppedError, Watched
from calbench_training.ppo.learner import Learner
from calbench_training.ppo.networks import ActorClass, TurnActor, pack, widened
from calbench_training.ray_instance import LOCAL, connected_ray, require_rllib
from calbench_training.recipe import Recipe, shape_of
from calbench_training.trainer import folder

_SECONDS_BETWEEN_CHECKPOINTS = 5
_SHIPPED = {"learned": Learned, "emergent": Emergent}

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
    """If the run ended before its curriculum did, where it ended. `train` also warns of that."""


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
    callback: MaybeCallback = None,
    actor: ActorClass | None = None,
) -> Training:
    """Train as `calbench train` does. Repeating the call resumes the run.

    `ray` is the address of a cluster for RLlib's runners, which otherwise get a local instance.
    The callbacks are `on_start(folder, resumed)`, `on_progress(activity, done, total)` and `on_evaluation(curve_row)`.
    `callback` is one of Stable-Baselines3's, or a list of them; if it returns False, the run is saved and ends early.
    `actor` is a class of your own for the network.
    """
    if 0 < recipe.ppo.steps <= recipe.ppo.critic_first:
        warnings.warn("ppo.critic_first is at least ppo.steps, so PPO will not change the policy", stacklevel=3)
    if callback is not None and recipe.rllib is not None:
        raise FieldError("callback", "cannot go with the table rllib, whose runners play in other processes")
    if actor is not None and recipe.start_from is not None:
        raise FieldError("actor", "starts from random weights, so it cannot go with start_from")
    recipe, start = with_starting_weights(recipe)
    identity, actor = identify(recipe, start, actor), actor or TurnActor
    # The default folder is named after the identity, so that the same run resumes and any other starts afresh.
    out_dir = Path(f"runs/train-{digest([to_line(identity)])[:10]}" if out is None else out)
    with (
        torch_on(device, threads) as torch_device,
        learner_class_for(recipe, ray) as learner_class,
        folder.open_folder(out_dir, identity) as done,
        closing(Logger(None, [TensorBoardOutputFormat(str(out_dir.absolute() / folder.LOGS))])) as logger,
    ):
        on_start(out_dir, done.policy is not None)
        on_progress("Setting up (the first use is slow)", 0, 1)
        with closing(learner_class(recipe, done.steps, torch_device, logger, actor)) as learner:
            run = _Run(recipe, out_dir.absolute(), done, learner, logger, on_progress, on_evaluation)
            run.restore(start)
            run.imitate()
            if callback is not None:
                run.watched = Watched(learner, callback, recipe, actor, logger)
            run.run_ppo()
            run.save()
    if (shortfall := recipe.shortfall(done.steps)) is not None:
        advice = "resume it" if done.steps < recipe.ppo.steps else "train with more --steps, in another folder"
        warnings.warn(f"the real game was never reached: {shortfall}; {advice}", stacklevel=3)
    share = done.env_seconds / done.ppo_seconds if done.env_seconds else None
    files = [out_dir / name for name in learner.networks()]
    team = ",".join(f"learned:{file}" for file in files)
    return Training(out_dir, files[0], done.curve, done.references, done.seconds, share, team, shortfall)


@dataclass
class _Run:
    recipe: Recipe
    out_dir: Path
    checkpoint: folder.Checkpoint
    learner: Learner
    logger: Logger
    on_progress: OnProgress
    on_evaluation: OnEvaluation
    watched: Watched | None = None
    _saved_at: float = field(default_factory=perf_counter)

    def restore(self, start: Learned | None) -> None:
        done = self.checkpoint
        if done.policy is not None and done.optimizer is not None:
            with folder.reporting(self.out_dir / folder.CHECKPOINT, "is from another network than this recipe's"):
                self.learner.policy.load_state_dict(done.policy)
                self.learner.restore_optimizer(done.optimizer)
            for name, network in self.learner.networks().items():
                folder.require_replaceable(self.out_dir / name, network.arrays, done.steps)
        elif start is not None:
            self._load_into_actors({name: torch.tensor(array) for name, array in start.network.arrays.items()})
        for row in done.curve:
            self.on_evaluation(row)
        if not done.references:
            done.references["imap"] = evaluate_held_out(self.recipe, lambda _seat: make_policy("imap"))
            done.references["silent"] = evaluate_held_out(self.recipe, lambda _seat: make_policy("silent"))

    def imitate(self) -> None:
        settings, done, actor = self.recipe.imitation, self.checkpoint, self.learner.actors[0]
        if settings.teacher is None or done.lessons == settings.lessons:
            return
        lessons = []
        for lesson in range(settings.lessons):
            name = f"Lesson {lesson + 1} of {settings.lessons}"
            examples = folder.load_lesson(self.out_dir, lesson)
            if examples is None:
                student = self.learner.export()[0] if lesson else None
                examples = demonstrate(self.recipe, lesson, student, self._counter(f"{name}: playing", settings.games))
                folder.save_lesson(self.out_dir, lesson, examples)
            lessons.append(examples)
            if lesson >= done.lessons:
                seed = stream_seed(self.recipe.seed, "fit", lesson)
                loss = fit(actor, lessons, self.recipe, seed, self._counter(f"{name}: fitting", settings.epochs))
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
        stopped = False
        while done.steps < total and not stopped:
            self.on_progress("PPO", done.steps, total)
            before, began = done.steps, perf_counter()
            try:
                done.env_seconds += (self.watched or learner).learn_once()
            except StoppedError:
                stopped = True
            done.steps = learner.num_timesteps
            done.ppo_seconds += perf_counter() - began
            if stopped or min(done.steps, total) * times // total > before * times // total:
                self._evaluate("ppo")
            elif perf_counter() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()
        if self.watched:
            self.watched.callback.on_training_end()

    def save(self) -> None:
        """Write the checkpoint, and the weights and learning curve that derive from it."""
        self._save_checkpoint()
        if self.checkpoint.imitation is not None:
            arrays = {name: tensor.numpy() for name, tensor in self.checkpoint.imitation.items()}
            self._save_weights(folder.IMITATION_FILE, replace(self.learner.export()[0], arrays=arrays), steps=0)
        rows = pd.DataFrame(self.checkpoint.curve).to_csv(index=False, lineterminator="\n")
        write_atomically(self.out_dir / folder.CURVE_FILE, [rows.encode()])
        folder.draw(self.out_dir / folder.PLOT_FILE, self.checkpoint.curve, self.checkpoint.references)

    def _evaluate(self, stage: str) -> None:
        done, logger = self.checkpoint, self.logger
        networks = self.learner.export()
        figures = evaluate_held_out(self.recipe, lambda seat: Learned(networks[seat % len(networks)]))
        seconds = round(done.seconds + perf_counter() - self._saved_at, 1)
        done.curve.append({"stage": stage, "steps": done.steps, "seconds": seconds} | figures)
        for name, value in figures.items():
            own = "own_" if "team_score" in figures and name.startswith("score") else ""
            logger.record(f"held_out/{own}{name}", value)
        logger.dump(done.steps)
        self.save()
        with pinned_weights({}):  # The caller may load the weights that have just been saved.
            self.on_evaluation(done.curve[-1])

    def _save_checkpoint(self) -> None:
        done, now = self.checkpoint, perf_counter()
        if not all(parameter.isfinite().all() for parameter in self.learner.policy.parameters()):
            raise InputError("training has diverged; try a lower learning rate. The last checkpoint is kept")
        done.seconds, self._saved_at = done.seconds + now - self._saved_at, now
        done.policy, done.optimizer = self.learner.policy.state_dict(), self.learner.optimizer_state()
        folder.save_checkpoint(self.out_dir, done)
        for name, network in self.learner.networks().items():
            self._save_weights(name, network, done.steps)

    def _save_weights(self, name: str, network: TurnNetwork, steps: int) -> None:
        write_atomically(self.out_dir / name, [pack(network, self.recipe, steps)])

    def _load_into_actors(self, weights: Mapping[str, torch.Tensor]) -> None:
        for actor in self.learner.actors:
            actor.load_state_dict(weights)

    def _counter(self, what: str, total: int) -> Callable[[], object]:
        done = count(1)
        return lambda: self.on_progress(what, next(done), total)


def with_starting_weights(recipe: Recipe) -> tuple[Recipe, Learned | None]:
    """The recipe with the size, sweeps and statements of its starting weights, and their policy.

    The weights gain the statements that the recipe sets, or that it needs for a teacher or teammates.
    """
    if recipe.start_from is None:
        return recipe, None
    with errors_of("start_from"):
        path = recipe.start_from.removeprefix("learned:")
        policy = _SHIPPED[path]() if recipe.start_from in _SHIPPED else Learned.from_spec(path)
        network = policy.network
        if not isinstance(network, TurnNetwork) or type(vocabulary := network.vocabulary) is not Vocabulary:
            raise InputError(f"the weights are of another kind of network; imitate them with --teacher learned:{path}")
        if vocabulary.lies != recipe.vocabulary.lies:
            raise InputError(f"the weights need env.truthful = {str(not vocabulary.lies).lower()}")
    has_others = recipe.imitation.teacher or any(variant.teammates for variant in recipe.variants(recipe.ppo))
    if has_others or "statements" in recipe.turns.model_fields_set:
        network = widened(network, recipe.turns.statements)
    turns = recipe.turns.model_copy(update={"sweeps": vocabulary.sweeps, "statements": network.vocabulary.statements})
    return recipe.model_copy(update={"turns": turns, "network": network.size}), Learned(network)


def identify(recipe: Recipe, start: Learned | None, actor: object = None) -> dict[str, Any]:
    """Return the run's identity. This also loads each policy, so that a bad SPEC fails before training starts."""
    resolve.cache_clear()  # A policy's file may have been edited since this process last ran it.
    if recipe.imitation.teacher is not None:
        teacher_makers(recipe)
    teammates = {"teammates": (recipe.teammates, recipe.shape)}
    for name, stage in (("imitation", recipe.imitation), ("ppo", recipe.ppo)):
        for index, variant in enumerate(map(recipe.completed, stage.mix)):
            teammates[f"{name}.mix[{index}].teammates"] = variant.teammates, shape_of(variant.env)
    for setting, (spec, shape) in teammates.items():
        teammate_makers(spec, shape, setting)

    specs = filter(None, [recipe.imitation.teacher, *(spec for spec, _ in teammates.values())])
    policies = dict.fromkeys(resolve(name) for spec in specs for name in Team(spec).names)
    code = {each.spec: found for each in policies if (found := policy_digest(each, each.make()))}
    digests: dict[str, Any] = {"policy_code": code, "starting_weights": start and start.fingerprint()}
    digests["actor"] = actor and getattr(actor, "__qualname__", type(actor).__qualname__)
    settings = {key: value for key, value in recipe.stored().items() if key != "version"}
    return {"env_version": ENV_VERSION} | settings | digests


@contextmanager
def torch_on(name: str, threads: int | None) -> Iterator[torch.device]:
    """Yield a device, and set PyTorch's thread count for the block. A run can resume with others of both."""
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise FieldError("device", f"should be cpu, cuda or cuda:N, got {brief(name)}")
    device, before = torch.device(name), torch.get_num_threads()
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise FieldError("device", f"{name} is unavailable: PyTorch {torch.__version__} finds {found} CUDA device(s)")
    torch.set_num_threads(before if threads is None else require_integer("threads", threads, 1))
    try:
        yield device
    finally:
        torch.set_num_threads(before)


@contextmanager
def learner_class_for(recipe: Recipe, ray_address: str | None) -> Iterator[type[Learner]]:
    if recipe.rllib is None:
        if ray_address is not None:
            raise FieldError("ray", "is for a recipe with the table rllib; add one, as with --set rllib.runners=2")
        yield Learner
        return
    require_rllib()
    # With fewer CPUs than runners, RLlib would wait for the missing CPUs for ever.
    with connected_ray(LOCAL if ray_address is None else ray_address, cpus=max(1, recipe.rllib.runners), echo=False):
        from calbench_training.rllib.runners import RllibLearner

        yield RllibLearner
