"""The game as a PettingZoo parallel environment."""

from typing import Any

from gymnasium import spaces
from pettingzoo import ParallelEnv

from calbench_env.aec import CalBenchEnv, Observation, StepAction
from calbench_env.encoding.layout import Floats
from calbench_env.errors import InputError

Infos = dict[str, dict[str, Any]]
Flags = dict[str, bool]
Observations = dict[str, Observation]


class CalBenchParallelEnv(ParallelEnv[str, Observation, StepAction]):
    """The parallel environment. The game is turn-based, so only the agent in `infos[...]["active_agent"]` acts.

    Its spaces, layouts, `reset` options, `view`, `metrics`, `transcript`, `state` and `render` are the AEC's.
    """

    def __init__(self, **settings: Any) -> None:
        self.aec_env = aec = CalBenchEnv(**settings)
        self.metadata, self.render_mode = aec.metadata, aec.render_mode
        self.layout, self.turn_layout = aec.layout, aec.turn_layout
        self.observation_spaces, self.action_spaces = aec.observation_spaces, aec.action_spaces
        self.state_space = aec.state_space
        self.view, self.metrics, self.transcript = aec.view, aec.metrics, aec.transcript
        self.possible_agents = aec.possible_agents
        self.agents = []

    def observation_space(self, agent: str) -> spaces.Space[Observation]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Infos]:
        self.aec_env.reset(seed, options)
        self.agents = self.possible_agents.copy()
        return self._observations(), self._infos()

    def step(self, actions: dict[str, StepAction]) -> tuple[Observations, dict[str, float], Flags, Flags, Infos]:
        """Play the active agent's action, and ignore the actions of the other agents."""
        env = self.aec_env
        if env.game.over:
            return {}, {}, {}, {}, {}
        if env.agent_selection not in actions:
            raise InputError(f"there is no action for {env.agent_selection}, whose turn it is")
        env.step(actions[env.agent_selection])
        if env.game.over:
            self.agents = []
        return self._observations(), dict(env.rewards), dict(env.terminations), dict(env.truncations), self._infos()

    def state(self) -> Floats:
        return self.aec_env.state()

    def render(self) -> Any:
        return self.aec_env.render()

    def _observations(self) -> Observations:
        return {name: self.aec_env.observe(name) for name in self.possible_agents}

    def _infos(self) -> Infos:
        game = self.aec_env.game
        active = -1 if game.over else game.agent  # TorchRL needs a number here, not PettingZoo's usual agent name.
        return {name: info | {"active_agent": active} for name, info in self.aec_env.infos.items()}


def parallel_env(**settings: Any) -> CalBenchParallelEnv:
    """Create the PettingZoo parallel environment. It takes the same settings as `env`."""
    return CalBenchParallelEnv(**settings)
