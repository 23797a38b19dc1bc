"""The values of `max_sweeps` that a network was trained for. With any other, it plays a game that it never saw."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from calbench_env.errors import FieldError
from calbench_env.io.validation import Count, Settings
from calbench_env.rules.game import Rules

DEFAULT_SWEEPS = Rules().max_sweeps


class Sweeps(Settings):
    """A range of `max_sweeps`. It has no `most` if the network stops talking by itself, so that more change nothing."""

    least: Count
    most: Count | None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.most is not None and self.most < self.least:
            raise FieldError("most", "is less than least")
        return self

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
