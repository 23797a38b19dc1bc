"""Trains a chat model with GRPO in one seat among scripted teammates. See docs/guides/fine-tuning.md."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import torch
from datasets import Dataset
from trl import GRPOTrainer
from trl.trainer.utils import pad
from trl_shared import GAME, GameLog, answer_in, freeze_lower_layers, grpo_config, plain_errors, require_unused

from calbench_agents import text_seat_env
from calbench_env import Scenario, load_scenarios
from calbench_env.settings import PROMPT_VERSIONS
from calbench_env.text.exchanges import Completion

BREAK = 2**31 - 1  # Stands between two sequences of one game. It is no token's id, and never reaches the model.


def as_served(prompt: list[int], reply: list[int], tokenizer: Any, end_tokens: Collection[int]) -> Completion:
    """What a server would return for these tokens. Special ones are dropped last, since some mark reasoning."""
    ended = reply[-1] in end_tokens
    whole = tokenizer.decode(reply[:-1] if ended else reply)
    text = answer_in(whole, prompt, tokenizer)
    reasoning = None if text == whole else whole
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, "")
    return Completion(text, "stop" if ended else "length", reasoning)


class Episode:
    """One game as tokens. Each reply keeps its sampled ids, and follows the very prompt that a server would build.

    That prompt often continues the sequence so far. It does not when reasoning has been dropped from the history, or
    the chat template writes earlier turns differently from the last. Then a new sequence begins, after a `BREAK`.
    """

    def __init__(self, task: Scenario, seat: int, prompt_version: str, tokenizer: Any) -> None:
        self.env = text_seat_env(scenarios=[task], seat=seat, prompt_version=prompt_version, **GAME)
        self.env.reset(seed=0)
        self.tokenizer = tokenizer
        self.first_prompt = self.prompt = self._render()
        self.completion: list[int] = []
        # For each token of the completion: 1 if the model sampled it, 0 if the game wrote it.
        self.mask: list[int] = []
        self.logprobs: list[float] = []
        self.reward = 0.0  # A whole game's rewards add up to its score.
        self.over = False

    def play(self, reply: list[int], logprobs: list[float] | None, end_tokens: Collection[int]) -> None:
        _, reward, self.over, _, _ = self.env.step(as_served(self.prompt, reply, self.tokenizer, end_tokens))
        self.reward += reward
        self._add(reply, 1, logprobs)
        if not self.over:
            so_far, self.prompt = self.prompt + reply, self._render()
            continues = self.prompt[: len(so_far)] == so_far
            self._add(self.prompt[len(so_far) :] if continues else [BREAK, *self.prompt], 0)

    def _add(self, tokens: list[int], sampled: int, logprobs: list[float] | None = None) -> None:
        self.completion += tokens
        self.mask += [sampled] * len(tokens)
        self.logprobs += logprobs or [0.0] * len(tokens)

    def _render(self) -> list[int]:
        return list(self.tokenizer.apply_chat_template(self.env.messages(), add_generation_prompt=True)["input_ids"])


class ChatTrainer(GRPOTrainer):
    """TRL has one row for a game. This gives the model each sequence of that row apart from the others."""

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Any, attention_mask: Any, logits_to_keep: int, *args: Any, **kwargs: Any
    ) -> Any:
        real = attention_mask.bool() & (input_ids != BREAK)
        sequences = []
        for row, kept in zip(input_ids, real, strict=True):
            lengths = (row == BREAK).cumsum(0)[kept].bincount()
            sequences += row[kept].split(lengths.tolist())
        multiple: Any = self.pad_to_multiple_of
        ids = pad(sequences, pad_to_multiple_of=multiple)
        mask = pad([torch.ones_like(each) for each in sequences], pad_to_multiple_of=multiple)
        logps, entropies, router_loss = super()._get_per_token_logps_and_entropies(
            model, ids, mask, ids.size(1) - 1, *args, **kwargs
        )

        def in_rows(values: torch.Tensor) -> torch.Tensor:
            by_token = torch.nn.functional.pad(values, (1, 0))[mask.bool()]  # Nothing predicts a first token.
            return values.new_zeros(real.shape).masked_scatter(real, by_token)[:, -logits_to_keep:]

        return in_rows(logps), None if entropies is None else in_rows(entropies), router_loss


def anyone_plays(trainer: Any, playing: Sequence[Episode]) -> bool:
    """Processes may share a vLLM engine, so each goes on asking it, if only for nothing, until all have finished."""
    count = torch.tensor([len(playing)], device=trainer.accelerator.device)
    return bool(trainer.accelerator.gather(count).sum() if trainer.use_vllm else count)


@dataclass
class Rollout:
    """TRL's `rollout_func`. A "prompt" names a task and a seat, and TRL has repeated it for each game of its group."""

    tasks: Sequence[Scenario]
    prompt_version: str
    log: GameLog

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, Any]:
        playing = episodes = [
            Episode(self.tasks[task], seat, self.prompt_version, trainer.processing_class)
            for task, seat in (json.loads(prompt[0]["content"]) for prompt in prompts)
        ]
        while anyone_plays(trainer, playing):
            replies, logprobs, _ = trainer._generate_single_turn([each.prompt for each in playing], None, 1)
            for episode, reply, own in zip(playing, replies, logprobs or [None] * len(replies), strict=True):
                episode.play(list(reply), own, trainer.eos_token_ids)
            playing = [each for each in playing if not each.over]
        for episode in episodes:
            self.log.save(episode.env.save_trace, episode.reward, sampled_tokens=sum(episode.mask))
        return {
            "prompt_ids": [each.first_prompt for each in episodes],
            "completion_ids": [each.completion for each in episodes],
            "env_mask": [each.mask for each in episodes],
            "logprobs": [each.logprobs for each in episodes] if trainer.use_vllm else None,
            "score": [each.reward for each in episodes],
        }


def game_score(score: list[float | None], **_: Any) -> list[float | None]:
    """The reward. TRL passes on the rollout's extra fields by name."""
    return score


def make_trainer(
    tasks: Sequence[Scenario], model: str, out: Path, tiny: bool, steps: int | None = None, prompt_version: str = "2"
) -> GRPOTrainer:
    require_unused(out)
    seats = [json.dumps([index, seat]) for index, task in enumerate(tasks) for seat in task.attendees]
    log = GameLog(out)
    trainer = ChatTrainer(
        model,
        reward_funcs=game_score,
        args=grpo_config(out, tiny, steps, max_completion_length=80 if tiny else 512),  # For one reply.
        # Only if the prompts are chats does TRL stop a reply at the token with which the chat template ends a turn.
        train_dataset=Dataset.from_dict({"prompt": [[{"role": "user", "content": seat}] for seat in seats]}),
        rollout_func=Rollout(tasks, prompt_version, log),
        callbacks=[log],
    )
    if tiny:
        freeze_lower_layers(trainer.model)
    return trainer


@click.command(context_settings={"show_default": True})
@click.argument("tasks", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", required=True, help="A chat model that can play, such as the folder that trl_sft.py wrote.")
@click.option("--out", required=True, type=Path, help="A new folder for the model, its games and their rewards.")
@click.option("--tiny", is_flag=True, help="For the CPU: 10 updates of 4 games each, to the upper layers.")
@click.option("--steps", type=click.IntRange(1), help="How many updates.  [default: 200, of 32 games each]")
@click.option("--prompt-version", type=click.Choice(PROMPT_VERSIONS), default="2", help="Those that it was tuned on.")
@plain_errors()
def main(tasks: Path, model: str, out: Path, tiny: bool, steps: int | None, prompt_version: str) -> None:
    """Play the TASKS of `calbench generate`, in every seat, and learn from the score."""
    trainer = make_trainer(load_scenarios(tasks), model, out, tiny, steps, prompt_version)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
