"""An earlier name for `calls`."""

from calbench_eval.llm_calls.calls import check_models

__all__ = ["check_models"]
