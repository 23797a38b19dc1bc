"""The AEC environment with strings for observations and actions."""

import json
import multiprocessing
from collections.abc import Sequence
from ctypes import c_char
from random import Random
from typing import Any, cast

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory
from pettingzoo.utils.wrappers.base import BaseWrapper

from calbench_env.aec import CalBenchEnv
from calbench_env.errors import FieldError, InputError, brief, require_known, require_seat
from calbench_env.io.files import StrPath, write_keeping_old
from calbench_env.labels.bank import with_labels
from calbench_env.rules.player import Turn
from calbench_env.settings import TEXT_ENV_SETTINGS, GameSettings, TextSettings
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.prompts import Conversation, load_prompts
from calbench_env.text.replies import MAX_REPLY
from calbench_env.traces.files import result_of, trace_lines

_NUMERIC_ONLY = ("actions", "truthful")
_SHARED_BYTES = 2**23  # For each environment's observation in shared memory: about two million tokens.
_LONGEST_SAMPLE = 100


class TextEnv(BaseWrapper[str, Any, Any]):
    """The AEC environment in words. An observation is the seat's whole conversation, so a model needs no memory."""

    env: CalBenchEnv

    def __init__(self, env: CalBenchEnv, settings: TextSettings, labels: bool, nosy: int | None) -> None:
        super().__init__(env)
        names = env.possible_agents
        self.prompts = load_prompts(settings, env.settings.weights)
        self.labels = labels
        self.nosy = None if nosy is None else require_seat("nosy", nosy, len(names))
        self.observation_spaces = {name: AnyText() for name in names}
        self.action_spaces = {name: AnyText(min_length=0) for name in names}
        self._conversations: list[Conversation] = []
        self._rng = Random()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """Return the agent's observation space, which contains every string."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """Return the agent's action space, which contains every string."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start a new game, with an empty conversation for each seat."""
        self.env.reset(seed, options)
        self._rng = self._rng if seed is None else Random(f"labels/{seed}")
        if self.labels:
            # Labels follow from the task's id and this seed. Generated tasks share one id, so their seed is drawn.
            fresh = not isinstance(self.env.source.origin, list) and (options or {}).get("scenario") is None
            scenario = with_labels(self.env.game.scenario, self._rng.getrandbits(64) if fresh else 0)
            self.env.reset(options={"scenario": scenario})
        self._conversations = [Conversation(self.prompts, seat == self.nosy) for seat in range(self.max_num_agents)]

    def messages(self, agent: str | None = None) -> Chat:
        """Return the observation as chat messages. `agent` defaults to the agent whose turn it is."""
        view = self.env.view(agent)
        return self._conversations[view.agent].prompt(view)

    def observe(self, agent: str) -> str:
        """Return the agent's whole conversation as one string."""
        headings = {"assistant": "You replied:\n"}
        return "\n\n".join(headings.get(message["role"], "") + message["content"] for message in self.messages(agent))

    def last(self, observe: bool = True) -> tuple[str | None, float, bool, bool, dict[str, Any]]:
        """Return the current agent's observation, reward, termination, truncation and info."""
        _, reward, terminated, truncated, info = self.env.last(observe=False)
        return self.observe(self.env.agent_selection) if observe else None, reward, terminated, truncated, info

    def step(self, action: str | Completion | Turn | None) -> None:
        """Play a reply or a list of typed actions. None is an empty reply, and a `Completion` can be a cut-off one."""
        game = self.env.game
        if game.over or isinstance(action, (list, tuple)):
            self.env.step(action)  # type: ignore[arg-type]
        elif action is None or isinstance(action, str | Completion):
            reply = action if isinstance(action, Completion) else Completion(action)
            self.env.step(self._conversations[game.agent].read(self.env.view(), reply))
        else:
            raise InputError(f"an action is a reply or a list of typed actions, got {brief(action)}")

    def save_trace(self, path: StrPath, team: str = "text", policies: Sequence[str] = ()) -> None:
        """Write the finished game with every prompt and reply, for `load_trace` and `calbench replay`.

        `policies` names who played each seat, and by default that is `team`. Another file at `path` is kept, as
        `NAME.old-N.jsonl`.
        """
        game = self.env.game
        if not game.over:
            raise InputError("the game is not over yet")
        settings = GameSettings(**{name: getattr(self.env.settings, name) for name in GameSettings.model_fields})
        exchanges = {seat: talk.exchanges for seat, talk in enumerate(self._conversations) if talk.exchanges}
        result = result_of(game, self.env.metrics(), exchanges)
        policies = policies or [team] * self.max_num_agents
        notes = {"nosy": self.nosy, "prompt_version": self.prompts.settings.prompt_version}
        lines = trace_lines(game, settings, result, team, policies, seed=0, exchanges=exchanges, notes=notes)
        write_keeping_old(path, b"".join(lines))


def text_env(*, labels: bool = True, nosy: int | None = None, **settings: Any) -> TextEnv:
    """Create the text environment, which takes the settings of `env()` and the fields of `TextSettings`.

    `labels` gives errands private labels. `nosy` is a seat that is instructed to ask the others for their reasons.
    """
    for name in _NUMERIC_ONLY:
        if name in settings:
            raise FieldError(name, "does not apply to text_env, where a reply is always a whole turn and may lie")
    require_known(settings, [name for name in TEXT_ENV_SETTINGS if name not in _NUMERIC_ONLY])
    if not isinstance(labels, bool):
        raise FieldError("labels", f"should be True or False, got {brief(labels)}")
    own = {name: settings.pop(name) for name in TextSettings.model_fields if name in settings}
    return TextEnv(CalBenchEnv(**settings), TextSettings(**own), labels, nosy)


class AnyText(spaces.Text):
    """A space of all strings. Gymnasium's `Text` contains only strings of the characters that it lists."""

    def __init__(self, min_length: int = 1) -> None:
        super().__init__(MAX_REPLY, min_length=min_length)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Draw a short string by default, since a conversation keeps every reply."""
        if mask is None and probability is None:
            mask = (int(self.np_random.integers(self.min_length, _LONGEST_SAMPLE + 1)), None)
        return super().sample(mask, probability)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class _SharedTexts(Sequence[str]):
    """One string for each environment, as JSON in shared memory.

    `AsyncVectorEnv` reads its shared memory once, and returns a deep copy of the result at each step. So this is a
    live view, and its deep copy is a tuple of the current strings.
    """

    def __init__(self, count: int, context: Any) -> None:
        self._buffers = [context.RawArray(c_char, _SHARED_BYTES) for _ in range(count)]

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: Any) -> Any:
        return json.loads(self._buffers[index].value)

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)

    def write(self, index: int, text: str) -> None:
        # JSON escapes a NUL, which would end the buffer's value. A reply may hold half of a surrogate pair.
        data = json.dumps(text, ensure_ascii=False).encode(errors="surrogatepass")
        if len(data) > _SHARED_BYTES:
            raise InputError(f"an observation has {len(data):,} bytes; pass shared_memory=False to AsyncVectorEnv")
        self._buffers[index].value = data


create_shared_memory.register(AnyText, lambda space, n=1, ctx=multiprocessing: cast(Any, _SharedTexts(n, ctx)))
read_from_shared_memory.register(AnyText, lambda space, shared_memory, n=1: shared_memory)
write_to_shared_memory.register(AnyText, lambda space, index, value, shared_memory: shared_memory.write(index, value))
