"""Trains a chat model with GRPO in one seat among scripted teammates. See docs/guides/fine-tuning.md."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer
from trl.models import unwrap_model_for_generation
from trl_shared import common_settings, freeze_lower_layers, require_unused

from calbench_agents import text_seat_env
from calbench_env import Scenario, load_scenarios
from calbench_env.settings import PROMPT_VERSIONS

# Evaluate with the same settings.
GAME: dict[str, Any] = {"teammates": "imap", "labels": False, "max_sweeps": 4, "max_retries": 1}


class Episode:
    """One game as one sequence of tokens. Replies keep their sampled ids, which encoding their text could change."""

    def __init__(self, task: Scenario, seat: int, prompt_version: str, tokenizer: Any) -> None:
        self.env = text_seat_env(scenarios=[task], seat=seat, prompt_version=prompt_version, **GAME)
        self.env.reset(seed=0)
        self.tokenizer = tokenizer
        self.prompt = self._encode(self._render(self.env.messages()))
        self.completion: list[int] = []
        # For each token of the completion: 1 if the model sampled it, 0 if the game wrote it.
        self.mask: list[int] = []
        self.reward = 0.0  # A whole game's rewards add up to its score.
        self.over = False

    def play(self, reply: list[int]) -> None:
        _, reward, self.over, _, _ = self.env.step(self.tokenizer.decode(reply, skip_special_tokens=True))
        self.reward += reward
        answer = [] if self.over else self._next_prompt(reply[-1])
        self.completion += reply + answer
        self.mask += [1] * len(reply) + [0] * len(answer)

    def _next_prompt(self, last_sampled: int) -> list[int]:
        """All that the chat template writes between one reply and the next."""
        chat = [{"role": "user", "content": "-"}, {"role": "assistant", "content": "REPLY"}, self.env.messages()[-1]]
        ids = self._encode(self._render(chat).partition("REPLY")[2])
        # This begins with the token that ends a reply, which the model has written unless it was cut off.
        return ids[1:] if ids[0] == last_sampled else ids

    def _render(self, chat: Sequence[dict[str, str]]) -> str:
        return str(self.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))


def sample_replies(trainer: Any, episodes: Sequence[Episode]) -> list[list[int]]:
    """Sample the next reply of every game in one batch."""
    contexts = {"input_ids": [each.prompt + each.completion for each in episodes]}
    batch = trainer.processing_class.pad(contexts, padding_side="left", return_tensors="pt").to(trainer.model.device)
    with unwrap_model_for_generation(
        trainer.model_wrapped, trainer.accelerator, generation_kwargs=trainer.generation_kwargs
    ) as model:
        output = model.generate(**batch, generation_config=trainer.generation_config)
    replies = []
    for row in output[:, batch["input_ids"].shape[1] :].tolist():
        ends = (index + 1 for index, token in enumerate(row) if token in trainer.eos_token_ids)
        replies.append(row[: next(ends, len(row))])  # What follows the end is padding.
    return replies


@dataclass
class Rollout:
    """TRL's `rollout_func`. A "prompt" names a task and a seat, and TRL has repeated it for each game of its group."""

    tasks: Sequence[Scenario]
    prompt_version: str
    out: Path

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        episodes = [
            Episode(self.tasks[task], seat, self.prompt_version, trainer.processing_class)
            for task, seat in map(json.loads, prompts)
        ]
        while playing := [each for each in episodes if not each.over]:
            for episode, reply in zip(playing, sample_replies(trainer, playing), strict=True):
                episode.play(reply)
        for game, episode in enumerate(episodes):
            self._save(episode, f"{trainer.state.global_step + 1:05}-{trainer.accelerator.process_index}-{game}.jsonl")
        return {
            "prompt_ids": [each.prompt for each in episodes],
            "completion_ids": [each.completion for each in episodes],
            "env_mask": [each.mask for each in episodes],
            "logprobs": None,  # Only needed when another engine, such as vLLM, has sampled the replies.
            "score": [each.reward for each in episodes],
        }

    def _save(self, episode: Episode, name: str) -> None:
        episode.env.save_trace(self.out / "traces" / name, "learner")
        with (self.out / "rewards.jsonl").open("a", encoding="utf-8") as log:
            print(json.dumps({"trace": name, "reward": episode.reward, "sampled_tokens": sum(episode.mask)}), file=log)


def game_score(score: list[float | None], **_: Any) -> list[float | None]:
    """The reward. TRL passes on the rollout's extra fields by name."""
    return score


def make_trainer(
    tasks: Sequence[Scenario], model: str, out: Path, tiny: bool, steps: int | None = None, prompt_version: str = "2"
) -> GRPOTrainer:
    require_unused(out)
    config = GRPOConfig(
        output_dir=str(out),
        max_steps=steps or (10 if tiny else 200),
        num_generations=4 if tiny else 8,
        per_device_train_batch_size=1 if tiny else 4,
        gradient_accumulation_steps=4 if tiny else 8,
        max_completion_length=80 if tiny else 512,  # For one reply.
        learning_rate=1e-5 if tiny else 2e-6,
        logging_steps=1,
        save_steps=50,
        **common_settings(),
    )
    seats = [json.dumps([index, seat]) for index, task in enumerate(tasks) for seat in task.attendees]
    (out / "traces").mkdir(parents=True, exist_ok=True)
    trainer = GRPOTrainer(
        model,
        reward_funcs=game_score,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": seats}),
        rollout_func=Rollout(tasks, prompt_version, out),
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
def main(tasks: Path, model: str, out: Path, tiny: bool, steps: int | None, prompt_version: str) -> None:
    """Play the TASKS of `calbench generate`, in every seat, and learn from the score."""
    trainer = make_trainer(load_scenarios(tasks), model, out, tiny, steps, prompt_version)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
