"""The crew that a run was asked for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from calbench_env.errors import FieldError, missing_extra
from calbench_eval.plan import Plan
from calbench_eval.workers.briefing import Briefing
from calbench_eval.workers.crew import Crew
from calbench_eval.workers.processes import Processes
from calbench_training.ray_instance import connected_ray


@contextmanager
def hire(plan: Plan) -> Iterator[Crew | None]:
    """None if this process is to play every game."""
    workers, address = plan.options.workers, plan.options.ray
    crew: Crew | None = None
    with ExitStack() as stack:
        if address:
            if problem := missing_extra("ray", ["ray"]):
                raise FieldError("ray", problem)
            ours = stack.enter_context(connected_ray(address, cpus=workers))
            from calbench_eval.workers.cluster import Cluster

            crew = Cluster(Briefing.of(plan), None if ours else workers)
        elif workers is not None and workers > 1:
            crew = Processes(Briefing.of(plan), workers)
        if crew is not None:
            stack.callback(crew.dismiss)
        yield crew
