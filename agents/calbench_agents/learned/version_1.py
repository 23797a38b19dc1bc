"""How whole-turn weights of format version 1 read an observation and choose a turn. Nothing trains them any more.

They address the next participant in the speaker order, and all the others together.
"""

import numpy as np
from numpy.typing import NDArray

from calbench_agents.learned.network import Integers, TurnNetwork, Vocabulary
from calbench_env.encoding import GlobalFeature, PairFeature, PeerFeature, SlotFeature
from calbench_env.encoding.layout import Floats, level
from calbench_env.turns import TurnLayout, TurnPairFeature, TurnPeerFeature

_ROLES, _PLACES = 2, 3  # A seat speaks first, in the middle or last.
_KNOTS = np.array([level(cost) for cost in (1, 10, 100, 1000)], np.float32)


class FirstVocabulary(Vocabulary):
    """Here `confirm` is one more statement about each slot."""

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.statements

    @property
    def input_sizes(self) -> tuple[int, int]:
        return 14 if self.statements == ("propose",) else 19, _PLACES * (self.sweeps + 1) + 3 + 3 * _ROLES

    @property
    def num_outputs(self) -> int:
        return 1 + _ROLES * (len(self.options) - 1 + ("ask" in self.statements))

    def action(self, network: TurnNetwork, observation: Floats, layout: TurnLayout) -> Integers:
        action, turn = np.zeros_like(layout.nvec), layout.split_observation(observation)
        general, by_peer, _ = layout.base.split(turn.base)
        attends, following = by_peer[:, PeerFeature.PARTICIPANT] > 0, turn.peers[:, TurnPeerFeature.NEXT] > 0
        roles, parts = np.array([following, attends & ~following]), layout.split_action(action)
        talks = general[GlobalFeature.TALK] > 0
        if not general[GlobalFeature.PARTICIPANT] or (talks and round(4 * turn.sweep[0]) >= self.sweeps):
            return action
        slots, context = self._inputs(observation, layout, roles)
        outputs = network.outputs(slots, context)
        parts.commit[0] = 1 + np.where(slots[:, 4] > 0, -np.inf, outputs[:, 0]).argmax()
        logits = outputs[:, 1 : 1 + _ROLES * (len(self.options) - 1)].reshape(len(slots), _ROLES, -1)
        said = roles.T @ np.where(logits.max(2) > 0, 1 + logits.argmax(2), 0).T  # Saying nothing has logit 0.
        parts.say[:] = self.options[said, 0]
        if parts.claim is not None:
            parts.claim[:] = self.options[said, 1]
        if "ask" in self.statements:
            parts.ask[:] = roles.T @ (outputs[:, -_ROLES:].mean(0) > 0)
        return action

    def _inputs(self, observation: Floats, layout: TurnLayout, roles: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        turn = layout.split_observation(observation)
        general, by_peer, by_slot = layout.base.split(turn.base)
        means = (roles / np.maximum(1, roles.sum(1, keepdims=True))).astype(np.float32)
        pairs = by_slot[:, len(SlotFeature) :].reshape(len(by_slot), -1, len(PairFeature)).T
        closed = 1 - by_slot[:, SlotFeature.CLEARABLE]
        cost = by_slot[:, SlotFeature.COST] + 2 * closed
        ramps = np.clip((cost - _KNOTS[:-1, None]) / np.diff(_KNOTS)[:, None], 0, 1)
        named = np.maximum(pairs[PairFeature.PROPOSED], pairs[PairFeature.TOLD])
        columns = [cost == 0, ramps, closed, means @ named, means @ turn.pairs[..., TurnPairFeature.IN_LAST_SAID]]
        columns += [2 * by_slot[:, SlotFeature.POSITION] - 1, means @ pairs[PairFeature.PROPOSED_TO_ME]]
        columns += [means @ turn.pairs[..., TurnPairFeature.IN_LAST_HEARD], means @ pairs[PairFeature.ANSWER]]
        columns += [means @ pairs[PairFeature.COST], by_slot[:, SlotFeature.CONFIRMED]]

        rank, others = int(turn.peers[:, TurnPeerFeature.BEFORE_ME].sum()), int(roles.sum())
        sweep = round(4 * turn.sweep[0]) if general[GlobalFeature.TALK] else self.sweeps
        place = 0 if rank == 0 else 2 if rank == others else 1
        moment = np.arange(_PLACES * (self.sweeps + 1)) == _PLACES * sweep + place
        heard = 2 * turn.peers[:, TurnPeerFeature.HEARD_COUNT]
        news = means @ np.column_stack([by_peer[:, [PeerFeature.IN_INBOX, PeerFeature.ASKED_ME]], heard])
        context = np.hstack([moment, rank / max(1, others), others < 2, others > 2, news.ravel()])
        return np.vstack(columns, dtype=np.float32)[: self.input_sizes[0]].T, context.astype(np.float32)
