"""Every call of a run goes through here, to be found in a journal or else budgeted, made, saved and counted."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event, Lock

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.llm.policy import Model
from calbench_env import InputError, Turn, View, load_trace
from calbench_env.errors import FieldError
from calbench_env.rules.game import Game
from calbench_env.rules.player import Unreadable
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.prompts import TemplateError
from calbench_env.text.replies import REPAIRS, without_reasoning
from calbench_env.traces.files import read_result
from calbench_env.upgrade import RELEASED_PROMPTS
from calbench_eval.llm_calls.journal import Entry, JournalError, Spending, append, journal_path, replies_in, spent_in
from calbench_eval.results.folder import Manifest, check_trace, traces_of
from calbench_eval.results.tables import money
from calbench_eval.workers.threads import Stopped

OnCall = Callable[[Spending], object] | None
ENDS_THE_RUN = (KeyboardInterrupt, Stopped, FatalCallError, JournalError, TemplateError)
"""Any other exception costs only its game."""

_CHECK = [{"role": "system", "content": "This is a test."}, {"role": "user", "content": "Reply with the word OK."}]


class BudgetError(CallError):
    """A budget or a limit is spent, so no call was made."""


class Calls:
    """The calls of the run in `root`. Thread-safe. The totals come from the journals, so they survive a resume."""

    def __init__(
        self, root: Path | None, token_budget: int | None, dollar_budget: float | None, on_call: OnCall = None
    ) -> None:
        self.root = root or Path()
        self.spent = spent_in(root) if root else Spending()
        self.stop = Event()
        self._token_budget, self._dollar_budget, self._on_call = token_budget, dollar_budget, on_call
        self._lock, self._changed_models = Lock(), set[str]()
        self._unreadable: dict[Model, list[bool]] = {}
        self._refusal: str | None = None
        self._unpriced_model: str | None = None
        if dollar_budget is not None and (earlier := self.spent.unpriced_calls):
            warnings.warn(f"{earlier:,} earlier call(s) have no price, so the budget leaves them out", stacklevel=2)
        self._warn_of_changed_models()

    def begin(self, identity: Manifest, stored: Manifest | None, prompts: str, checks: Iterable[Entry]) -> None:
        """Prepare to play. `stored` is the run.json of a resumed run, and `prompts` the digest of today's prompts."""
        if stored and stored.get("prompts") not in (prompts, RELEASED_PROMPTS):
            release = f"release {stored.get('package_version')} as it was then, or choose another folder"
            self._refusal = f"{self.root} was begun with other built-in prompts or labels; finish it with {release}"
        for team in identity["models"] or ():
            for trace in traces_of(self.root, team):
                with suppress(InputError):  # A damaged trace is dealt with when its game comes up.
                    self._restore_journal(identity, trace)
        for check in checks:
            self._record(partial(append, self.root / "journals" / "checks.jsonl"), check)

    def seated(self, policies: Sequence[Policy], game: Game, trace: str, earlier: Game | None = None) -> list[Policy]:
        """The policies, with the models' calls journalled. `earlier` has scripted turns to repeat, if any."""
        ask, seats = self.journalled(journal_path(self.root, trace), refusal=self._refusal), list(policies)
        for seat, policy in enumerate(policies):
            if isinstance(policy, Llm):
                policy.caller, policy.on_reply = partial(ask, seat), self._watch
            elif earlier is not None:
                seats[seat] = _Repeating(policy, game, earlier)
        return seats

    def journalled(self, journal: Path, *earlier: Path, refusal: str | None = None) -> Callable[..., Completion]:
        """A function that asks a model, unless `journal` or an `earlier` one has the reply, or there is a `refusal`."""
        replies = replies_in([journal, *earlier])

        def ask(agent: int, model: Model, chat: Chat, seed: int) -> Completion:
            entry = Entry.of(agent, chat)
            if entry.request not in replies:
                if refusal is not None:
                    raise FatalCallError(refusal)
                replies[entry.request] = self.call(partial(append, journal), entry, model, chat, seed)
            return replies[entry.request]

        return ask

    def call(self, save: Callable[[Entry], None], entry: Entry, model: Model, chat: Chat, seed: int) -> Completion:
        """Failed attempts may be billed too, so each attempt is budgeted, saved and counted."""
        recorded: list[CallError] = []

        def pause(error: CallError, seconds: float) -> None:
            self._record(save, entry.failed(error, model))
            recorded.append(error)
            self._wait_to_call(seconds)

        self._wait_to_call(0)
        try:
            reply = model.complete(chat, seed, pause)
        except (BudgetError, *ENDS_THE_RUN):
            raise
        except CallError as error:
            if error not in recorded:
                self._record(save, entry.failed(error, model))
            raise
        except Exception as error:  # A user's client failed, which is no fault of the model's play.
            raise CallError(f"{type(error).__name__}: {error}") from error
        self._record(save, replace(entry, reply=reply, model=model.settings.model))
        return reply

    def _wait_to_call(self, seconds: float) -> None:
        """Raises if the run has stopped or a budget is spent."""
        if self.stop.wait(seconds):
            raise Stopped
        tokens, dollars, spent = self._token_budget, self._dollar_budget, self.spent
        if dollars is not None and (unpriced := self._unpriced_model) is not None:
            problem = "a call has no known cost, since the server reported no tokens or an unlisted service tier"
            raise FatalCallError(f"{unpriced}: {problem}, so --dollar-budget cannot be kept; use --token-budget")
        if tokens is not None and spent.tokens >= tokens:
            raise BudgetError(f"the budget of {tokens:,} tokens is spent; raise --token-budget to go on")
        if dollars is not None and spent.known_dollars + spent.lost_dollars >= dollars:
            raise BudgetError(f"the budget of {money(dollars)} is spent; raise --dollar-budget to go on")

    def _record(self, save: Callable[[Entry], None], entry: Entry) -> None:
        save(entry)
        with self._lock:
            self.spent = self.spent.plus(entry)
            if entry.reply is not None and entry.reply.dollars is None:
                self._unpriced_model = entry.model
            if self._on_call is not None:
                self._on_call(self.spent)
            self._warn_of_changed_models()

    def _watch(self, model: Model, exchange: Exchange) -> None:
        """Warn as soon as 18 of a model's first 20 replies could not be read."""
        with self._lock:
            if len(first := self._unreadable.setdefault(model, [])) < 20:
                first.append(not REPAIRS.issuperset(exchange.flaws))
                if first[-1] and sum(first) == 18:
                    problem = f"18 of its first {len(first)} replies could not be read, so its scores will say little"
                    example = f"The latest ({exchange.flaws[-1]}) began {(exchange.reply.text or '')[:200]!r}"
                    warnings.warn(f"{model.settings.model}: {problem}. {example}", stacklevel=2)

    def _warn_of_changed_models(self) -> None:
        for asked, warning in self.spent.changed_models():
            if asked not in self._changed_models:
                self._changed_models.add(asked)
                warnings.warn(warning, stacklevel=2)

    def _restore_journal(self, identity: Manifest, path: str) -> None:
        """A trace holds its game's replies too. So a deleted journal hides no cost, and no call is paid for twice."""
        journal, result = journal_path(self.root, path), read_result(self.root / path)
        replies = replies_in([journal])
        if result is None or sum(usage.calls for usage in (result.usage or {}).values()) <= len(replies):
            return
        check_trace(identity, self.root, path)
        trace = load_trace(self.root / path)
        for exchange, chat in zip(trace.exchanges, trace.requests(), strict=True):
            seat = exchange.agent
            entry = replace(Entry.of(seat, chat), reply=exchange.reply, model=trace.models.get(seat))
            if entry.request not in replies:
                append(journal, entry)
                self.spent = self.spent.plus(entry)


class _Repeating(Policy):
    """A scripted seat that repeats its turns of `earlier`, for as long as `game` has gone as that game did.

    Otherwise a teammate that plays differently after an upgrade would change the prompts whose replies were paid for.
    """

    def __init__(self, policy: Policy, game: Game, earlier: Game) -> None:
        self._policy, self._game, self._earlier = policy, game, earlier

    def act(self, view: View) -> Turn:
        turn = self._policy.act(view)  # The policy must see every view.
        repeated = earlier_turn(self._game, self._earlier)
        return turn if repeated is None else repeated


def earlier_turn(game: Game, earlier: Game) -> Turn | None:
    """The turn that came next in `earlier`, or None if `game` has gone otherwise or further."""
    now, then = ([attempt for record in each.rounds for attempt in record.attempts] for each in (game, earlier))
    if len(now) >= len(then) or now != then[: len(now)]:
        return None
    attempt = then[len(now)]
    return attempt.actions if attempt.rejection is None else [Unreadable(attempt.rejection)]


def require_prices(models: Iterable[Model], dollar_budget: float | None) -> None:
    for model in models:
        if dollar_budget is not None and model.price(1, 1) is None:
            remedy = "give input_price and output_price (a judge's go in its FILE.toml), or use --token-budget"
            raise FieldError("dollar_budget", f"{model.settings.model} has no known price; {remedy}")


def check_models(models: Iterable[Model], tokens: int | None = None, dollars: float | None = None) -> list[Entry]:
    """Make one small call to each model, to catch a wrong key, name or setting. Returns the calls, for the journal."""
    entries: list[Entry] = []
    # Seats that differ only in their prompts share one check.
    distinct = {model.settings.model_dump_json(exclude={"prompts", "instructions"}): model for model in models}
    for model in (model for model in distinct.values() if model.client is None):
        try:
            # Each model gets its first attempt, and its retries keep to the budgets of `tokens` and `dollars`.
            reply = Calls(None, tokens, dollars).call(entries.append, Entry.of(None, _CHECK), model, _CHECK, 0)
        except CallError as error:
            raise FatalCallError(f"{model.settings.model} failed the check before the run: {error}") from None
        if problem := _problem(model, reply):
            warnings.warn(f"{model.settings.model}{problem}", stacklevel=2)
    return entries


def _problem(model: Model, reply: Completion) -> str | None:
    """Why replies like this one would not reach the game, in words that follow the model's name."""
    settings, answer = model.settings, without_reasoning(reply.text or "").strip()
    if reply.cut_off:
        return " ran out of tokens in the check; raise max_tokens"
    if not answer:
        return " answered the check with reasoning only, or with no text and no tool call; such turns are invalid"
    if (settings.json_schema or (settings.tools and "tool_choice" not in settings.extra_body)) and answer[0] != "{":
        return f": the server ignores {'tools' if settings.tools else 'json_schema'}, so replies are not constrained"
    return None
