"""What `vf-eval calbench-verifiers` loads. verifiers finds an environment only as a top-level package's `__all__`."""

from calbench_eval.verifiers_env.env import SeatsEnv
from calbench_eval.verifiers_env.harness import ToolsHarness
from calbench_eval.verifiers_env.taskset import GameTaskset

__all__ = ["GameTaskset", "SeatsEnv", "ToolsHarness"]
