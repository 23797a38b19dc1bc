"""Recipes: the settings that determine a training run. Every one is optional."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from calbench_agents.learned.network import DEFAULT_SWEEPS, Kind, NetworkSettings, Vocabulary
from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, errors_of
from calbench_env.io.validation import Count, Natural, Settings, whole_number
from calbench_env.metrics.score import ordered_sum
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.upgrade import upgrade_recipe

_Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_Rate = Annotated[float, Field(gt=0, le=1, strict=True)]
_Factor = Annotated[float, Field(ge=0, le=10**6, strict=True)]
# TOML has no null, so the string "none" stands for None.
_Spec = Annotated[str | None, BeforeValidator(lambda value: None if value == "none" else value)]
_NOT_FOR_TRAINING = ("scenarios", "render_mode", "strict", "actions")
_NO_CURRICULUM = {"sweeps_grow": (0, 0), "prices_rise": (0, 0), "channel_opens": 0}


def _in_order(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise FieldError("", f"ends before it starts, got {list(span)}")
    return span


_Span = Annotated[tuple[_Share, _Share], AfterValidator(_in_order)]


class Variant(Settings):
    """A variant of the game, and its share of the games in a training stage."""

    share: _Share
    """Of the lessons' games or PPO's environments."""
    env: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it)
    """Settings that override the recipe's `env`."""
    teammates: str | None = None
    """A SPEC that overrides the recipe's `teammates`. With "none" it is self-play."""
    curriculum: dict[str, Any] = {}  # noqa: RUF012
    """Settings that override the recipe's `curriculum`, but for `exploration_falls`. Only in `ppo.mix`."""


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
    """Settings of PPO, which has a discount of 1. A step is one whole turn."""

    steps: Natural = 4_000_000
    """The steps to train for, rounded up to whole rollouts. 0 is imitation alone."""
    envs: Count = 512
    """The number of games played side by side."""
    rollout_steps: Annotated[int, *whole_number(2)] = 32
    """The steps of each game between updates."""
    batch_size: Annotated[int, *whole_number(2)] = 1024
    """The turns in each minibatch. Those at which a seat has nothing to decide are left out."""
    epochs: Count = 1
    """The passes over each rollout."""
    learning_rate: _Rate = 3e-3
    """The actor's learning rate, which falls over the last half of the steps."""
    critic_learning_rate: _Rate = 3e-3
    """The critic's learning rate."""
    critic_first: Natural = 0
    """The number of initial steps in which only the critic learns, so that an untrained one does not undo imitation."""
    sure_share: _Share = 0.15
    """The share of nearly certain turns that an update of the actor uses. It uses all the others."""
    gae_lambda: _Share = 0.7
    """GAE's lambda."""
    clip_range: _Rate = 0.2
    """How far an update may move the probability ratio from 1."""
    entropy: _Factor = 0.003
    """The weight of the entropy bonus for the choices of slots and statements."""
    gate_entropy: _Factor = 0.05
    """The same for the choices of whether to speak, ask and confirm."""
    move_bonus: _Factor = 0.3
    """The weight of the bonus for consulting an earlier meeting's attendees where a move would gain."""
    late_price: _Factor = 0.0
    """The price of confirming the last slot, and not the first, among those that all have accepted."""

    def progress(self, steps_taken: int) -> float:
        return min(1.0, steps_taken / self.steps) if self.steps else 1.0


class Curriculum(Settings):
    """The schedules of PPO. A pair gives the shares of the steps at which something starts and ends.

    A network with a teacher or starting weights has a protocol already, so it has no narrow channel and no free talk.
    """

    first_sweeps: Count = 2
    """The sweeps of talk that self-play starts with. The channel "hub" ignores this, and starts with one."""
    sweeps_grow: _Span = (0.0, 0.2)
    """When they grow to the game's own number. The channel "hub" ignores this: there they grow from 0.6 times
    `channel_opens` until it opens."""
    prices_rise: _Span = (0.1, 0.25)
    """When talk gets its price. Before that it is free, so that it does not die out before it is understood."""
    channel: Literal["open", "ring", "hub"] = "open"
    """What self-play can say at first. A "ring" carries only confirmations, and may lose those that are not for the
    next speaker. A "hub" loses any message that is not to or from the last speaker, and at first has one sweep."""
    loss_rises: _Span = (0.1, 0.3)
    """When the ring's chance of a loss rises from 0 to 1."""
    channel_opens: _Share = 0.5
    """From when every message arrives."""
    noise: _Share = 0.0
    """From then on, the share of the network's turns of talk that are lost, or gain random statements. Its partners
    and it then meet what no protocol would send. It needs compiled teammates, or none."""
    exploration_falls: _Span = (0.0, 0.7)
    """When the bonuses for exploring fall to 0."""

    def channel_at(self, progress: float, self_play: bool = True) -> str:
        return self.channel if self_play and progress < self.channel_opens else "open"

    def sweeps(self, progress: float, last: int, self_play: bool = True) -> int:
        first, span = min(self.first_sweeps, last), self.sweeps_grow
        if self.channel == "hub":
            first, span = 1, (0.6 * self.channel_opens, self.channel_opens)
        return int(first * (last / first) ** _ramp(progress, *span) + 0.01) if self_play else last

    def pressure(self, progress: float) -> float:
        """The share of its price that talk has."""
        return _ramp(progress, *self.prices_rise)

    def loss_at(self, progress: float) -> float:
        return 1.0 if self.channel == "hub" else _ramp(progress, *self.loss_rises)

    def exploration(self, progress: float) -> float:
        return 1 - _ramp(progress, *self.exploration_falls)


def _ramp(progress: float, start: float, end: float) -> float:
    return 1.0 if progress >= end else 0.0 if progress <= start else (progress - start) / (end - start)


class Turns(Settings):
    """What the network may say, and what it is paid."""

    sweeps: Annotated[int, *whole_number(1, 16)] = Vocabulary().sweeps
    """The network talks in at most this many sweeps of each round, and then passes."""
    statements: Annotated[tuple[Kind, ...], Field(min_length=1)] = Vocabulary().statements
    """What it may say: any of ask, propose, available, cost, score, confirm and move."""
    defers: StrictBool = True
    """Among teammates or in noise, a follower that was asked pays up to a quarter of a failure if it takes over, or
    leaves the leader's questions unanswered. Partners allow both, but many other leaders do not."""
    reward: Literal["round", "game"] = "round"
    """Each round's own reward, or the environment's. The three prices below apply only to the round's."""
    information_price: _Factor = 1.0
    """The price of exposure, as a multiple of its price in the strict score."""
    word_price: _Factor = 0.1
    """The price of VPS, as a multiple of its price in the score."""
    failure_price: _Factor = 1.0
    """The price of a failed meeting, likewise."""


class Rllib(Settings):
    """Settings of PPO in RLlib."""

    runners: Annotated[int, *whole_number(0, 4096)] = 2
    """The number of processes that play the rollouts, and share `ppo.envs`. With 0, the learner's process does."""
    networks: Literal["shared", "each"] = "shared"
    """Whether all seats share one network, or "each" has its own. They always share the critic."""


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
    """Settings of `calbench_env.env()`, other than `scenarios`, `actions`, `strict` and `render_mode`."""
    teammates: _Spec = None
    """A SPEC for the other seats. With None, the network plays every seat."""
    network: NetworkSettings = NetworkSettings()
    """The network's size."""
    start_from: str | None = None
    """Weights to start from: a path, `learned` or `emergent`. They bring their own size, sweeps and statements.
    They gain those of `turns.statements` if it is set, or if there is a teacher or there are teammates."""
    imitation: Imitation = Imitation()
    """The first stage, if it names a teacher."""
    ppo: Ppo = Ppo()
    """The second stage."""
    evaluation: Evaluation = Evaluation()
    """The held-out games behind the learning curve."""
    rllib: Rllib | None = None
    """If set, RLlib's runners play PPO's rollouts."""
    turns: Turns = Turns()
    """What the network may say, and what it is paid."""
    curriculum: Curriculum = Curriculum()
    """The schedules of PPO."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, given: Any) -> Any:
        return upgrade_recipe(given) if isinstance(given, dict) else given

    @property
    def vocabulary(self) -> Vocabulary:
        """What the network may say."""
        turns = self.turns
        return Vocabulary(sweeps=turns.sweeps, statements=turns.statements, lies=not self.env.get("truthful", True))

    def curriculum_of(self, variant: Variant | None = None) -> Curriculum:
        """The schedules that apply to a variant of the game, or to the recipe's own."""
        curriculum = Curriculum(**dict(self.curriculum) | (variant.curriculum if variant else {}))
        return curriculum.model_copy(update=_NO_CURRICULUM) if self.start_from or self.imitation.teacher else curriculum

    def last_sweep(self, variant: Variant) -> int:
        """The sweeps of a variant's real game. Self-play leaves out those in which every seat would pass."""
        sweeps: int = variant.env.get("max_sweeps", DEFAULT_SWEEPS)
        return min(sweeps, self.turns.sweeps) if variant.teammates is None else sweeps

    def shortfall(self, steps: int) -> str | None:
        """If the rollout that ends at so many steps is not yet of the real game, how it differs."""
        progress = self.ppo.progress(max(0, steps - self.ppo.envs * self.ppo.rollout_steps))
        for variant in self.variants(self.ppo):
            curriculum, last, self_play = self.curriculum_of(variant), self.last_sweep(variant), not variant.teammates
            if (pressure := curriculum.pressure(progress)) < 1:
                return f"training ended when talk had {int(100 * pressure)}% of its price"
            if curriculum.channel_at(progress, self_play) != "open":
                return f"training ended while all talk went through the curriculum's {curriculum.channel}"
            if (sweeps := curriculum.sweeps(progress, last, self_play)) < last:
                return f"training ended when talk had {sweeps} of its {last} sweeps"
        return None

    @property
    def networks(self) -> int:
        """The number of networks that are trained."""
        return self.shape[0] if self.rllib is not None and self.rllib.networks == "each" else 1

    def stored(self) -> dict[str, Any]:
        """The recipe as JSON data."""
        return self.model_dump(mode="json")

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of agents and of slots."""
        return shape_of(self.env)

    def variants(self, stage: _Stage) -> list[Variant]:
        """A stage's game variants, including the recipe's own game, each with its complete settings."""
        share = max(0.0, 1 - ordered_sum(variant.share for variant in stage.mix))
        own = Variant(share=share, env=self.env, teammates=self.teammates)
        return [variant for variant in (own, *map(self.completed, stage.mix)) if variant.share > 1e-9]

    def completed(self, variant: Variant) -> Variant:
        teammates = None if variant.teammates == "none" else variant.teammates or self.teammates
        return variant.model_copy(update={"env": merged(self.env, variant.env), "teammates": teammates})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        shape_of(self.env)
        for name, stage in (("imitation", self.imitation), ("ppo", self.ppo)):
            for index, variant in enumerate(stage.mix):
                field = f"{name}.mix[{index}]"
                if shape_of(merged(self.env, variant.env), f"{field}.env") != self.shape and stage is self.imitation:
                    raise FieldError(f"{field}.env", "cannot change the number of agents or of slots")
                if variant.env.get("truthful", not self.vocabulary.lies) == self.vocabulary.lies:
                    raise FieldError(f"{field}.env", "cannot change truthful")
                if variant.curriculum and stage is self.imitation:
                    raise FieldError(f"{field}.curriculum", "is only for ppo.mix, since imitation has no curriculum")
                with errors_of(f"{field}.curriculum"):
                    self.curriculum_of(variant)
        for variant in self.variants(self.ppo):
            if self.curriculum_of(variant).channel_at(0) == "ring" and "confirm" not in self.turns.statements:
                raise FieldError("turns.statements", "has no confirm, which is all that the curriculum's ring carries")
        has_values = not {"available", "cost", "score"}.isdisjoint(self.turns.statements)
        if self.vocabulary.lies and not has_values and not self.start_from:
            raise FieldError("turns.statements", "has no available, cost or score, so there is nothing to lie about")
        if not self.ppo.steps and self.imitation.teacher is None:
            raise FieldError("ppo.steps", "is 0 and there is no teacher, so nothing would be learned")
        return self


def shape_of(settings: dict[str, Any], field: str = "env") -> tuple[int, int]:
    try:
        for name in _NOT_FOR_TRAINING:
            if name in settings:
                raise FieldError(name, "cannot be set in a recipe")
        return CalBenchEnv(**settings, actions="turns").source.shape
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
