"""Integer actions in the voluntary and decision phases."""

import numpy as np

from calbench_env.encoding.draft import DROP, END, KINDS, PICK, SCHEDULE, Draft, column
from calbench_env.encoding.layout import Layout
from calbench_env.rules.actions import Action, Reschedule, Schedule, Turn
from calbench_env.rules.calendar import Errand, is_movable
from calbench_env.rules.view import Phase, View


class BatchDraft(Draft):
    """Builds a batch: PICK and DROP move items, then SCHEDULE or END ends it. A DROP on an item picks that item up."""

    def __init__(self, view: View, layout: Layout) -> None:
        self.layout = layout
        self.calendar = view.calendar
        self.deciding = view.phase is Phase.DECISION
        self.moves: list[Reschedule] = []
        self._free = [item is None for item in view.calendar]
        self._unmoved = [is_movable(item) for item in view.calendar]
        self._set_mask()

    def step(self, action: int) -> Turn | None:
        if action == END:
            return [] if self.deciding else self.moves
        slot, kind = divmod(action - self.layout.slot_actions_start, KINDS)
        if kind == SCHEDULE:
            batch: list[Action] = [*self.moves]
            if not self._free[slot]:
                batch.append(Reschedule(slot, self._free.index(True)))
            return [*batch, Schedule(slot)]
        if self.held is not None:
            self.moves.append(Reschedule(self.held, slot))
        self.held = slot if self._unmoved[slot] else None
        self._unmoved[slot], self._free[slot] = False, kind == PICK
        self._set_mask()
        return None

    def _set_mask(self) -> None:
        self.mask = mask = np.zeros(self.layout.num_actions, np.int8)
        open_slots = [free or unmoved for free, unmoved in zip(self._free, self._unmoved, strict=True)]
        if self.held is not None:
            open_slots[self.held] = False
            mask[column(self.layout, DROP)] = open_slots
            return
        mask[END] = 1
        if sum(open_slots) > 1:
            mask[column(self.layout, PICK)] = self._unmoved
        if self.deciding and any(self._free):
            mask[column(self.layout, SCHEDULE)] = [
                free or (unmoved and isinstance(item, Errand))
                for free, unmoved, item in zip(self._free, self._unmoved, self.calendar, strict=True)
            ]
