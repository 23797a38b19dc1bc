"""Trains a model with GRPO to play one seat through its tools. See docs/guides/fine-tuning.md."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import trl_sft
from datasets import Dataset
from transformers import AutoConfig, AutoTokenizer
from transformers.utils.chat_template_utils import get_json_schema
from trl import GRPOTrainer
from trl.chat_template_utils import add_response_schema, qwen2_5_training_chat_template, supports_tool_calling
from trl_shared import (
    GAME,
    SMALL_MODEL,
    GameLog,
    answer_in,
    freeze_lower_layers,
    grpo_config,
    plain_errors,
    require_unused,
)

from calbench_agents import make_policy
from calbench_env import Scenario, Schedule, Send, Turn, load_scenarios
from calbench_env.io.validation import statement_to_json
from calbench_env.text.tools import TOOLS
from calbench_eval import TrlEnv

SYSTEM = {"role": "system", "content": "Play the game through the tools, until it is over."}
TEACHER = "imap"
# TRL lists an environment's tools in alphabetical order.
SCHEMAS = [get_json_schema(getattr(TrlEnv([]), name)) for name in sorted(TOOLS)]


def load_tokenizer(model: str, tiny: bool) -> Any:
    """The model's tokenizer. If its chat template is ChatML with no tool calls, Qwen2.5's takes its place."""
    tokenizer: Any = AutoTokenizer.from_pretrained(model, padding_side="left")
    if not supports_tool_calling(tokenizer):
        if "<|im_end|>" not in tokenizer.get_added_vocab():
            raise click.UsageError(f"{model} has no chat template with tool calls, and is not a ChatML model")
        tokenizer.chat_template = qwen2_5_training_chat_template
        add_response_schema(tokenizer)
        if tiny:  # Only name the tools. Their descriptions would be most of the tokens, and a warm start teaches them.
            tokenizer.chat_template = tokenizer.chat_template.replace("tool | tojson", "tool.function.name")
    return tokenizer


def calls_of(turn: Turn) -> list[dict[str, Any]]:
    """The tool calls that play a turn."""
    calls: list[dict[str, Any]] = []
    for action in turn:
        if isinstance(action, Send):
            said = {"text": action.text, "statements": [*map(statement_to_json, action.statements)], "to": action.to}
            calls.append({"name": "send", "arguments": {name: value for name, value in said.items() if value}})
        else:
            calls.append({"name": "schedule" if isinstance(action, Schedule) else "move", "arguments": asdict(action)})
    return calls


def scripted_chat(task: Scenario, seat: int) -> dict[str, Any]:
    """The teacher's game through the tools, with one reply for each turn, as GRPO would show it."""
    env, teacher = TrlEnv([task], **GAME), make_policy(TEACHER)
    teacher.reset(0)
    messages: list[dict[str, Any]] = [SYSTEM, {"role": "user", "content": env.reset(task=0, seat=seat)}]
    while view := env.seat.open_turn():
        calls = calls_of(teacher.act(view))
        declines = view.phase == "decision" and not calls
        calls.append({"name": "end_turn", "arguments": {"decline": True} if declines else {}})
        made = [{"type": "function", "function": call} for call in calls]
        messages.append({"role": "assistant", "content": "", "tool_calls": made})
        for call in calls:
            result = getattr(env, call["name"])(**call["arguments"])
            messages.append({"role": "tool", "name": call["name"], "content": result})
    messages.append({"role": "assistant", "content": "Done."})
    return {"messages": messages, "tools": json.dumps(SCHEMAS)}


def warm_start(tasks: Sequence[Scenario], model: str, out: Path, tiny: bool, steps: int) -> str:
    """Fine-tune on the teacher's games, so that a small model makes calls at all. Return the new model's folder."""
    tokenizer = load_tokenizer(model, tiny)
    out.mkdir(parents=True, exist_ok=True)
    chats = [json.dumps(scripted_chat(task, seat)) + "\n" for task in tasks for seat in task.attendees]
    (out / "chats.jsonl").write_text("".join(chats), encoding="utf-8")
    trainer = trl_sft.make_trainer(out / "chats.jsonl", model, out / "warm-start", tiny, steps, tokenizer)
    trainer.train()
    trainer.save_model()
    return str(out / "warm-start")


def ignore_drafts(tokenizer: Any, end_tokens: Collection[int]) -> None:
    """Make no call that stands in reasoning, or in a reply that ran out of tokens. The parser would accept both."""
    parse = tokenizer.parse_response
    # gpt-oss may follow its reasoning with a call and no answer. Only its own parser can tell the two apart.
    has_channels = "<|channel|>" in tokenizer.chat_template

    def parse_response(ids: list[int], prefix: list[int], **options: Any) -> Any:
        if ids[-1] in end_tokens:
            whole = tokenizer.decode(ids[:-1])
            if not has_channels and (answer := answer_in(whole, prefix, tokenizer)) != whole:
                ids, prefix = [*tokenizer.encode(answer, add_special_tokens=False), ids[-1]], []
            with suppress(RecursionError):
                message = json.dumps(parse(ids, prefix=prefix, **options), ensure_ascii=False)
                return json.loads(message.encode(errors="replace"))  # No tokenizer takes a lone surrogate.
        return {"role": "assistant", "content": ""}

    tokenizer.parse_response = parse_response


def room_in_context(model: str, tokenizer: Any, tasks: Sequence[Scenario]) -> int:
    """How many tokens fit after the longest first prompt. TRL would train on a reply that runs past the context."""
    env = TrlEnv(tasks, **GAME)
    firsts = (env.reset(task=n, seat=seat) for n, task in enumerate(tasks) for seat in task.attendees)
    chats = [[SYSTEM, {"role": "user", "content": first}] for first in firsts]
    longest = max(map(len, tokenizer.apply_chat_template(chats, SCHEMAS, add_generation_prompt=True)["input_ids"]))
    context: int = AutoConfig.from_pretrained(model).get_text_config().max_position_embeddings
    if longest >= context:
        raise click.UsageError(f"a first prompt has {longest} tokens, and the context of {model} has only {context}")
    return context - longest


class LoggedEnv(TrlEnv):
    def __init__(self, tasks: Sequence[Scenario], log: GameLog) -> None:
        super().__init__(tasks, **GAME)
        self.log = log

    def get_reward(self) -> float:
        reward = super().get_reward()
        self.log.save(self.game.save_trace, reward)
        return reward


def make_trainer(tasks: Sequence[Scenario], model: str, out: Path, tiny: bool, steps: int | None = None) -> GRPOTrainer:
    tokenizer, log = load_tokenizer(model, tiny), GameLog(out)
    prompt = [SYSTEM, {"role": "user", "content": ""}]  # TRL appends the first observation.
    rows = [{"prompt": prompt, "task": n, "seat": seat} for n, task in enumerate(tasks) for seat in task.attendees]
    # The length is a whole game's, with the tools' results. TRL drops a result that does not fit, but trains on the
    # call, so the reward is still that of the trained tokens. With `max_tool_calling_iterations` it would not be.
    config = grpo_config(
        out,
        tiny,
        steps,
        max_completion_length=min(2048 if tiny else 16384, room_in_context(model, tokenizer, tasks)),
        generation_kwargs={"max_new_tokens": 200} if tiny else None,  # For one reply.
        num_generations_eval=1,
        per_device_eval_batch_size=1,
    )
    trainer = GRPOTrainer(
        model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        environment_factory=lambda: LoggedEnv(tasks, log),
        callbacks=[log],
    )
    log.on_step_begin(config, trainer.state, None)  # For `--score`, which takes no step.
    ignore_drafts(tokenizer, trainer.eos_token_ids)
    if tiny:
        freeze_lower_layers(trainer.model)
    return trainer


@click.command(context_settings={"show_default": True})
@click.argument("tasks", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default=SMALL_MODEL, help="A chat model's folder, or its name on the Hugging Face Hub.")
@click.option("--out", required=True, type=Path, help="A new folder for the model, its games and their rewards.")
@click.option("--tiny", is_flag=True, help="For the CPU: 10 updates of 4 games each, to the upper layers.")
@click.option("--steps", type=click.IntRange(1), help="How many updates.  [default: 200, of 32 games each]")
@click.option("--warm-steps", type=click.IntRange(0), default=0, help="Supervised updates on scripted games, first.")
@click.option("--score", is_flag=True, help="Only play each seat once, as in training, and print the mean.")
@plain_errors()
def main(tasks: Path, model: str, out: Path, tiny: bool, steps: int | None, warm_steps: int, score: bool) -> None:
    """Play the TASKS of `calbench generate` through the tools, in every seat, and learn from the score."""
    require_unused(out)
    if score and (steps or warm_steps):
        raise click.UsageError("--score trains nothing, so it takes no --steps or --warm-steps")
    scenarios = load_scenarios(tasks)
    if warm_steps:
        model = warm_start(scenarios, model, out, tiny, warm_steps)
    trainer = make_trainer(scenarios, model, out, tiny, steps)
    if score:
        games: Any = trainer.train_dataset
        click.echo(f"Mean score of {len(games)} games: {trainer.evaluate(games)['eval_reward']:.3f}")
    else:
        trainer.train()
        trainer.save_model()


if __name__ == "__main__":
    main()
