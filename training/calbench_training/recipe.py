"""Recipes: the settings that determine a training run. Every one is optional."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from calbench_agents.learned.network import Kind, NetworkSettings, Vocabulary
from calbench_env import InputError
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, suggest
from calbench_env.io.files import StrPath, load_toml
from calbench_env.io.validation import Count, Natural, Settings, whole_number
from calbench_env.metrics.score import ordered_sum
from calbench_env.scenarios.generator import GeneratorSettings

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_Rate = Annotated[float, Field(gt=0, le=1, strict=True)]
_Factor = Annotated[float, Field(ge=0, le=10**6, strict=True)]
# TOML has no null, so the string "none" stands for None.
_Spec = Annotated[str | None, BeforeValidator(lambda value: None if value == "none" else value)]
_NOT_FOR_TRAINING = ("scenarios", "render_mode", "strict")


class Variant(Settings):
    """A variant of the game, and its share of the games in a training stage."""

    share: _Share
    """Of the lessons' games or PPO's environments. With whole turns, of the rollouts."""
    env: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it)
    """Settings that override the recipe's `env`. Only with whole turns may they change the game's size."""
    teammates: str | None = None
    """A SPEC that overrides the recipe's `teammates`."""


class _Stage(Settings):
    mix: tuple[Variant, ...] = ()
    """Variants of the game, such as `{ share = 0.1, env = { blocked = 4 } }`. The recipe's own game gets the rest."""

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if (total := ordered_sum(variant.share for variant in self.mix)) > 1 + 1e-9:
            raise FieldError("mix", f"the shares add up to {total:g}, which is more than 1")
        return self


class Imitation(_Stage):
    """Settings of imitation learning. A lesson is one DAgger iteration: it plays `games`, then fits for `epochs`."""

    teacher: _Spec = None
    """The SPEC of the policy to imitate. None skips imitation."""
    lessons: Count = 4
    """The number of lessons."""
    games: Count = 250
    """The games played in each lesson."""
    epochs: Count = 4
    """The passes over all examples so far, in each lesson."""
    batch_size: Count = 256
    """The examples in each gradient step."""
    learning_rate: _Rate = 3e-3
    """The peak learning rate of each lesson."""
    own_turns: _Share = 0.5
    """After the first lesson, the share of turns that the network plays, so that it learns to recover from errors."""
    silences: _Share = 0.03
    """The share of non-leaders' talk turns replaced by a pass, so the network handles silence and PPO explores it."""


class Ppo(_Stage):
    """Settings of PPO, which has a discount of 1."""

    steps: Natural = 2_000_000
    """The steps to train for, rounded up to whole rollouts. 0 is imitation alone."""
    envs: Count = 256
    """The number of games played side by side."""
    rollout_steps: Annotated[int, *whole_number(2)] = 64
    """The steps of each game between updates."""
    batch_size: Annotated[int, *whole_number(2)] = 512
    """The steps in each minibatch."""
    epochs: Count = 1
    """The passes over each rollout."""
    learning_rate: _Rate = 1e-3
    """The actor's learning rate, which decays to 0."""
    critic_learning_rate: _Rate = 1e-3
    """The critic's learning rate."""
    critic_first: Natural = 0
    """The number of initial steps in which only the critic learns, so that an untrained one does not undo imitation."""
    free_talk: Natural = 0
    """The number of initial steps without privacy or message costs, so that agents keep talking while they learn."""
    sure_share: _Share = 0.1
    """The share of nearly deterministic steps (entropy under 0.01) that an update uses. It uses all the others."""
    gae_lambda: _Share = 0.95
    """GAE's lambda. With integer actions, it applies along each seat's own steps."""
    clip_range: _Rate = 0.2
    """How far an update may move the probability ratio from 1."""
    entropy: _Factor = 0.01
    """The weight of the entropy bonus, which decays to 0."""
    value_weight: _Factor = 0.5
    """The weight of the critic's loss."""

    def share_left(self, steps_taken: int) -> float:
        return max(0.0, 1 - steps_taken / self.steps) if self.steps else 0.0

    def env_at(self, steps_taken: int, env: Mapping[str, Any]) -> dict[str, Any]:
        return merged(env, {"weights": {"vps": 0, "messages": 0}} if steps_taken < self.free_talk else {})


class Turns(Settings):
    """Settings of training with one step for each whole turn."""

    sweeps: Annotated[int, *whole_number(1, 16)] = Vocabulary().sweeps
    """The network talks in this many sweeps of each round, and then passes."""
    statements: Annotated[tuple[Kind, ...], Field(min_length=1)] = Vocabulary().statements
    """What it may say: any of ask, propose, available, cost, score and confirm."""
    curriculum: StrictBool = True
    """Whether to start with games of two slots, which grow as they are mastered."""
    advance_at: _Share = 0.85
    """The success rate at which the curriculum's games get more slots."""
    patience: Count = 300_000
    """The steps that a stage of the curriculum may take. After them, training restarts from new weights."""
    price_at: _Share = 0.9
    """The success rate, in the real games, at which talk starts to cost. Among teammates it always costs."""
    price_ramp: _Share = 0.1
    """The share of all steps over which the price of talk rises."""
    central_critic: StrictBool = True
    """Whether the critic sees every participant's calendar. It is only for self-play."""
    information_price: _Factor = 1.0
    """The price of exposure, as a multiple of its price in the strict score. It is only for self-play."""
    word_price: _Factor = 1.0
    """The price of VPS, as a multiple of its price in the score. It applies only with the round's reward."""
    brevity: _Factor = 0.2
    """While talk is free, the loss for naming over half the slots, so that seats name those that they want."""
    failure_price: _Factor = 0.4
    """The price of a failed meeting, as a multiple of its price in the score. It too needs the round's reward."""
    reward: Literal["round", "game"] = "round"
    """Each round's own reward, or the environment's. With teammates or individual rewards it is the environment's."""


class Rllib(Settings):
    """Settings of PPO in RLlib."""

    runners: Annotated[int, *whole_number(0, 4096)] = 2
    """The number of rollout processes, which divide `ppo.envs` among them. With 0, the learner collects rollouts."""
    networks: Literal["shared", "each"] = "shared"
    """Whether all seats share one network, or "each" has its own."""


class Evaluation(Settings):
    """Settings of the evaluations that make the learning curve."""

    games: Annotated[int, *whole_number(2)] = 100
    """The number of held-out games, which have the recipe's own `env` and `teammates`."""
    times: Count = 10
    """The number of evaluations during PPO, evenly spaced."""


class Recipe(Settings):
    """The settings of a training run: the game, the network, imitation, PPO and evaluation."""

    version: Literal[1] = 1
    """The version of the recipe format."""
    seed: Annotated[int, *whole_number(0, 2**32 - 1)] = 0
    """Seeds the network and the training games."""
    env: dict[str, Any] = {}  # noqa: RUF012
    """Settings of `calbench_env.env()`, other than `scenarios`, `strict` and `render_mode`."""
    teammates: _Spec = None
    """A SPEC for the other seats. With None, the network plays every seat."""
    network: NetworkSettings = NetworkSettings()
    """The network's size."""
    start_from: str | None = None
    """Weights to start from: a path, `learned` or `emergent`. Their size overrides `network`."""
    imitation: Imitation = Imitation()
    """The first stage, if it names a teacher."""
    ppo: Ppo = Ppo()
    """The second stage."""
    evaluation: Evaluation = Evaluation()
    """The held-out games behind the learning curve."""
    rllib: Rllib | None = None
    """If set, PPO runs in RLlib, where each seat is an agent with its own rewards."""
    turns: Turns | None = None
    """If set, a step is a whole turn. `actions = "turns"` in `env` sets it too."""

    @model_validator(mode="before")
    @classmethod
    def _whole_turns(cls, given: Any) -> Any:
        """The table `turns` and the environment's `actions = "turns"` each imply the other."""
        if isinstance(given, dict) and isinstance(env := given.get("env", {}), dict):
            if given.get("turns") is not None:
                return given | {"env": {"actions": "turns"} | env}
            if env.get("actions") == "turns":
                return given | {"turns": {}}
        return given

    @property
    def vocabulary(self) -> Vocabulary:
        """What a whole-turn network may say."""
        turns = self.turns or Turns()
        return Vocabulary(sweeps=turns.sweeps, statements=turns.statements, lies=not self.env.get("truthful", True))

    @property
    def networks(self) -> int:
        """The number of networks that are trained."""
        return self.shape[0] if self.rllib is not None and self.rllib.networks == "each" else 1

    def stored(self) -> dict[str, Any]:
        """The recipe as JSON data. Unset tables are omitted, so that they do not affect the recipe's digest."""
        unset = {name for name in ("rllib", "turns") if getattr(self, name) is None}
        return self.model_dump(mode="json", exclude=unset)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of agents and of slots."""
        return _shape(self.env)

    def variants(self, stage: _Stage) -> list[Variant]:
        """A stage's game variants, including the recipe's own game, each with its complete settings."""
        share = max(0.0, 1 - ordered_sum(variant.share for variant in stage.mix))
        own = Variant(share=share, env=self.env, teammates=self.teammates)
        others = [
            Variant(share=v.share, env=merged(self.env, v.env), teammates=v.teammates or self.teammates)
            for v in stage.mix
        ]
        return [variant for variant in (own, *others) if variant.share > 1e-9]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        shape = _shape(self.env)
        for name, stage in (("imitation", self.imitation), ("ppo", self.ppo)):
            for index, variant in enumerate(stage.mix):
                field = f"{name}.mix[{index}].env"
                if _shape(merged(self.env, variant.env), field) != shape and self.turns is None:
                    raise FieldError(field, "cannot change the number of agents or of slots")
        if self.turns is not None:
            self._check_turns(self.turns)
        elif self.rllib is not None:
            sb3_only = {
                "teammates": self.teammates,
                "ppo.mix": self.ppo.mix,
                "ppo.sure_share": self.ppo.sure_share != Ppo().sure_share,
            }
            if field := next((field for field, given in sb3_only.items() if given), ""):
                raise FieldError(field, "cannot go with the table rllib, since only Stable-Baselines3's PPO takes it")
        elif any(v.env.get("reward_mode") == "individual" and v.teammates is None for v in self.variants(self.ppo)):
            problem = "individual rewards need teammates, whole turns or RLlib; see the recipes selfish and rllib"
            raise FieldError("env.reward_mode", problem)
        if not self.ppo.steps and self.imitation.teacher is None:
            raise FieldError("ppo.steps", "is 0 and there is no teacher, so nothing would be learned")
        return self

    def _check_turns(self, turns: Turns) -> None:
        unfit = {
            "rllib": self.rllib,
            "imitation.teacher": self.imitation.teacher,
            "ppo.sure_share": self.ppo.sure_share != Ppo().sure_share,
            "env.actions": any(variant.env["actions"] != "turns" for variant in self.variants(self.ppo)),
        }
        if field := next((field for field, given in unfit.items() if given), ""):
            raise FieldError(field, "cannot go with the table turns, which trains whole turns with no teacher")
        if any(variant.env.get("truthful", True) == self.vocabulary.lies for variant in self.variants(self.ppo)):
            raise FieldError("ppo.mix", "cannot change truthful")
        if any(variant.teammates for variant in self.variants(self.ppo)):
            advice = "with teammates, set central_critic = false and information_price = 0, as the recipe selfish does"
            for name in ("central_critic", "information_price"):
                if getattr(turns, name):
                    raise FieldError(f"turns.{name}", f"is only for self-play; {advice}")


def _shape(settings: dict[str, Any], field: str = "env") -> tuple[int, int]:
    try:
        for name in _NOT_FOR_TRAINING:
            if name in settings:
                raise FieldError(name, "cannot be set in a recipe")
        return CalBenchEnv(**settings).source.shape
    except FieldError as error:
        raise FieldError(f"{field}.{error.field}", error.problem) from None


def generator_settings(env: Mapping[str, Any]) -> GeneratorSettings:
    """The part of an environment's settings that describes its scenarios."""
    return GeneratorSettings(**{name: value for name, value in env.items() if name in GeneratorSettings.model_fields})


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `changes` to a copy of `base`. Nested tables are merged, and any other value is replaced."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both else value
    return result


def built_in_recipes() -> dict[str, Path]:
    # A wheel has the recipes inside the package, and a clone has them beside it.
    package = Path(__file__).parent
    return {path.stem: path for folder in (package.parent, package) for path in sorted(folder.glob("recipes/*.toml"))}


def load_recipe(source: StrPath, changes: Mapping[str, Any] | None = None) -> Recipe:
    """Load a built-in recipe by name, or a TOML file. `changes` is nested like the file, and overrides its settings."""
    known = built_in_recipes()
    path = known.get(source, Path(source)) if isinstance(source, str) else Path(source)
    if not path.exists() and not path.suffix:
        raise InputError(f"{source} is neither a file nor a built-in recipe; {suggest(str(source), known)}")
    settings = load_toml(path, Recipe().version)
    try:
        return Recipe(**merged(settings, changes or {}))
    except FieldError as error:
        if _is_set(error.field, changes or {}):
            raise
        raise InputError(f"{path}: {error}") from None


def _is_set(field: str, changes: Mapping[str, Any]) -> bool:
    first, _, rest = field.partition("[")[0].partition(".")
    return first in changes and (not rest or not isinstance(changes[first], Mapping) or _is_set(rest, changes[first]))
