"""CalBench: agents with private calendars agree on meeting slots. Start with `env()`."""

import gymnasium
import pettingzoo

from calbench_env.aec import env
from calbench_env.errors import InfeasibleError, InputError
from calbench_env.labels.bank import with_labels
from calbench_env.labels.leaks import find_leaks
from calbench_env.metrics.results import Metrics
from calbench_env.oracle import solve
from calbench_env.parallel import parallel_env
from calbench_env.rules.player import Message, Phase, Reschedule, Schedule, Send, Turn, View
from calbench_env.rules.scenario import Errand, Meeting, Scenario
from calbench_env.rules.statements import Ask, Available, Confirm, Cost, Move, Propose, Score, Statement
from calbench_env.scenarios.files import load_scenarios, parse_scenario, save_scenarios
from calbench_env.scenarios.generator import generate_scenarios, load_suite
from calbench_env.text.env import text_env
from calbench_env.traces.files import load_trace
from calbench_env.vector import vector_env
from calbench_env.version import ENV_VERSION, __version__
from calbench_env.words.reader import read_statements

__all__ = [
    "Ask",
    "Available",
    "Confirm",
    "Cost",
    "Errand",
    "InfeasibleError",
    "InputError",
    "Meeting",
    "Message",
    "Metrics",
    "Move",
    "Phase",
    "Propose",
    "Reschedule",
    "Scenario",
    "Schedule",
    "Score",
    "Send",
    "Statement",
    "Turn",
    "View",
    "__version__",
    "env",
    "find_leaks",
    "generate_scenarios",
    "load_scenarios",
    "load_suite",
    "load_trace",
    "parallel_env",
    "parse_scenario",
    "read_statements",
    "save_scenarios",
    "solve",
    "text_env",
    "vector_env",
    "with_labels",
]

pettingzoo.register("aec", f"CalBench-v{ENV_VERSION}", "calbench_env:env")
pettingzoo.register("parallel", f"CalBench-v{ENV_VERSION}", "calbench_env:parallel_env")
# Registered without wrappers, so that `action_masks()` can be called on the result of `gymnasium.make`.
_SEAT_ENV = "calbench_agents.loading.teammates:seat_env"
gymnasium.register(f"CalBench-v{ENV_VERSION}", _SEAT_ENV, order_enforce=False, disable_env_checker=True)
# It has an id of its own, because `make_vec` prefers a vector entry point, and must keep batching seats for the above.
gymnasium.register(f"CalBenchSelfPlay-v{ENV_VERSION}", vector_entry_point="calbench_env:vector_env")
