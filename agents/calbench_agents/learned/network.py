"""What all networks share, and the network for integer actions. Training uses a PyTorch version of it.

Every slot goes through the same weights. In each block a slot's vector is updated from the context, which starts as
the global and peer features, and then the context from the max-pooled and mean-pooled slot vectors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from calbench_env.encoding.layout import Floats, Layout, SlotAction
from calbench_env.io.validation import Count, Settings, whole_number
from calbench_env.rules.game import Rules

DEFAULT_SWEEPS = Rules().max_sweeps
Shapes = dict[str, tuple[int, ...]]


class Sweeps(Settings):
    """A range of `max_sweeps`. It has no `most` if the network stops talking by itself, so that more change nothing."""

    least: Count
    most: Count | None

    def nearest(self, max_sweeps: int) -> int:
        return max(self.least, min(max_sweeps, self.most or max_sweeps))

    def __contains__(self, max_sweeps: int) -> bool:
        return self.nearest(max_sweeps) == max_sweeps

    def __str__(self) -> str:
        if self.most == self.least:
            return "1 sweep" if self.least == 1 else f"{self.least} sweeps"
        return f"{self.least} or more sweeps" if self.most is None else f"{self.least} to {self.most} sweeps"


def sweeps_of_recipe(recipe: Mapping[str, Any]) -> Sweeps:
    """The sweeps of all the games that a recipe trains on. `recipe` is as `Recipe.stored` returns it."""
    imitated = recipe["imitation"]["mix"] if recipe["imitation"]["teacher"] else []
    counts, open_ended = [], False
    variants: list[Mapping[str, Any]] = [{"env": {}, "teammates": None}, *imitated, *recipe["ppo"]["mix"]]
    for variant in variants:
        count = (recipe["env"] | variant["env"]).get("max_sweeps", DEFAULT_SWEEPS)
        self_play = not (variant["teammates"] or recipe["teammates"])
        if self_play and recipe.get("turns") and count >= recipe["turns"]["sweeps"]:
            count, open_ended = recipe["turns"]["sweeps"], True  # Every seat passes in the later sweeps.
        counts.append(count)
    return Sweeps(least=min(counts), most=None if open_ended else max(counts))


class NetworkSettings(Settings):
    """The size of a network."""

    blocks: Annotated[int, *whole_number(1, 16)] = 2
    """The number of layers that mix information between slots."""
    slot_width: Annotated[int, *whole_number(1, 1024)] = 32
    """The length of a slot's vector."""
    context_width: Annotated[int, *whole_number(1, 1024)] = 64
    """The length of the context vector, and the width of the critic's last layer."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseNetwork:
    """A trained network's arrays, by the names that PyTorch gives them. A weight is (outputs, inputs)."""

    size: NetworkSettings
    arrays: Mapping[str, Floats]
    sweeps: Sweeps | None = None
    """The values of `max_sweeps` that it was trained for, if they are known."""

    def _layer(self, name: str, inputs: Floats) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]


def layer_shapes(plain: Shapes, biased: Shapes) -> Shapes:
    """The shape of each array, given the shapes of the linear layers without and with a bias."""
    weights = {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Network(BaseNetwork):
    """A network that plays one number of agents. `layout` is that of the games that it was trained on."""

    layout: Layout

    def array_shapes(self) -> Shapes:
        layout, width, context_width = self.layout, self.size.slot_width, self.size.context_width
        plain: Shapes = {}
        biased: Shapes = {"slot_head": (len(SlotAction), width)}
        biased["global_head"] = (layout.slot_actions_start, context_width)
        slot_inputs, context_inputs = layout.slot_width, layout.slot_features_start
        for block in range(self.size.blocks):
            plain[f"blocks.{block}.slot"] = (width, slot_inputs)
            biased[f"blocks.{block}.spread"] = (width, context_inputs)
            biased[f"blocks.{block}.gather"] = (context_width, context_inputs + 2 * width)
            slot_inputs, context_inputs = width, context_width
        return layer_shapes(plain, biased)

    def logits(self, observation: Floats) -> Floats:
        """Return the logit of each action, for one observation."""
        start = self.layout.slot_features_start
        context, slots = observation[:start], observation[start:].reshape(-1, self.layout.slot_width)
        for block in range(self.size.blocks):
            name = f"blocks.{block}"
            slots = np.maximum(slots @ self.arrays[f"{name}.slot.weight"].T + self._layer(f"{name}.spread", context), 0)
            pooled = np.concatenate([context, slots.max(0), slots.sum(0) / len(slots)])
            context = np.maximum(self._layer(f"{name}.gather", pooled), 0)
        return np.concatenate([self._layer("global_head", context), self._layer("slot_head", slots).ravel()])
