"""One game of a run: found finished in the folder, or else played and saved."""

import os
import traceback
from functools import partial
from pathlib import Path

from calbench_agents import Llm
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_env.rules.game import Game
from calbench_env.text.prompts import TemplateError
from calbench_env.traces.files import load_trace, read_result, write_trace
from calbench_env.traces.results import Result, result_of, usage_by_seat
from calbench_eval.folder import journal_path, trace_path
from calbench_eval.models.journal import JournalError
from calbench_eval.models.ledger import GameCalls, Ledger
from calbench_eval.plan import Job, Plan
from calbench_eval.playing import finish, start
from calbench_eval.pool import Stopped
from calbench_eval.readers.choice import Reading
from calbench_eval.rows import Played

_ENDS_THE_RUN = (KeyboardInterrupt, Stopped, FatalCallError, JournalError, TemplateError)


def find_or_play(plan: Plan, root: str, ledger: Ledger, job: Job) -> Played:
    trace = trace_path(*job)
    path = os.path.join(root, trace)
    result = read_result(path)
    resumed = result is not None and (result.status == "ok" or (result.overflow and not plan.options.retry_overflow))
    game, reading = None, Reading()
    if result is None or not resumed:
        game, result = _play(plan, job, path, ledger, Path(root, journal_path(trace)))
    if result.metrics is not None and result.metrics.vps_text is None:
        reading = plan.reader.read(game or load_trace(path).game, Path(root), trace, ledger)
    models = {seat: model.settings.model for seat, model in plan.cast.models[job.team].items()}
    return Played(
        job.team,
        job.scenario,
        result,
        trace,
        job.repeat,
        plan.options.nosy,
        models,
        resumed,
        plan.settings.weights,
        *reading,
    )


def _play(plan: Plan, job: Job, trace: str, ledger: Ledger, journal: Path) -> tuple[Game, Result]:
    env = start(job.scenario, dict(plan.settings))
    speakers: dict[int, Llm] = {}
    error: BaseException | None = None
    try:
        policies = plan.policies(job.team, job.scenario)
        speakers = {seat: policy for seat, policy in enumerate(policies) if isinstance(policy, Llm)}
        if speakers:
            calls = GameCalls(ledger, journal, ledger.refusal)
            for seat, speaker in speakers.items():
                speaker.caller = partial(calls.complete, seat)
        finish(env, policies, plan.seed, job.repeat)
    except _ENDS_THE_RUN:
        raise
    except BaseException as caught:  # `sys.exit` and a cancelled task too.
        error = caught

    exchanges = {seat: speaker.exchanges for seat, speaker in speakers.items()}
    if error is None:
        result = result_of(env.game, env.metrics(), exchanges)
    elif isinstance(error, CallError):
        overflow = isinstance(error, ContextOverflowError)
        result = Result(None, f"agent {env.game.agent}: {error}", overflow=overflow, usage=usage_by_seat(exchanges))
    else:
        details = "".join(traceback.format_exception(error))
        result = Result(None, f"{type(error).__name__}: {error}", details, usage=usage_by_seat(exchanges))
    models = {seat: speaker.model_for(seat).settings.model_dump(mode="json") for seat, speaker in speakers.items()}
    write_trace(
        trace,
        env.game,
        plan.settings,
        result,
        team=job.team.spec,
        policies=job.team.seats(job.scenario),
        seed=plan.seed,
        exchanges=exchanges,
        notes={"repeat": job.repeat or None, "nosy": plan.options.nosy, "models": models or None},
    )
    return env.game, result
