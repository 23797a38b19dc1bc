"""The TRL examples, on a tiny random model that is built here, so nothing is downloaded."""

import importlib
import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from calbench_env import generate_scenarios, load_trace, save_scenarios
from calbench_eval.cli import calbench

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(importlib.util.find_spec("trl") is None, reason="needs the trl extra"),
]

EXAMPLES = Path(__file__).parents[2] / "training" / "examples"
END = "<|im_end|>"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}"
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TASKS = generate_scenarios(3, seed=5, num_agents=3, num_slots=4, num_meetings=2, meeting_size=2)
# Whole replies as single tokens, so that a random model's games differ in their scores.
REPLIES = [
    json.dumps({"actions": [{"type": "participant_groupchat", **body}]})
    for body in ({"content": "I am free in slot 1."}, {"statements": [{"kind": "cost", "slot": 2, "value": 1}]})
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trl")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "TRL_EXPERIMENTAL_SILENCE"):
            patch.setenv(name, "1")
        patch.setenv("HF_HOME", str(folder / "cache"))
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        patch.syspath_prepend(EXAMPLES)
        save_scenarios(folder / "tasks.jsonl", TASKS)
        run(calbench, "eval --team imap --no-exposure --tasks", folder / "tasks.jsonl", "--out", folder / "imap")
        run(calbench, "export --prompt-version compact --no-labels", folder / "imap", "--out", folder / "chats.jsonl")
        save_random_model(folder / "model", [m["content"] for chat in chats(folder) for m in chat])
        yield folder


def run(command, *parts, status=0):
    words = [word for part in parts for word in (part.split() if isinstance(part, str) else [str(part)])]
    result = CliRunner().invoke(command, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def chats(folder):
    return [json.loads(line)["messages"] for line in (folder / "chats.jsonl").read_text("utf-8").splitlines()]


def save_random_model(path, texts):
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, vocab_size=500, special_tokens=[END, "<|im_start|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(bpe.to_str()), eos_token=END, pad_token=END, chat_template=CHATML
    )
    tokenizer.add_tokens(REPLIES)
    tokenizer.save_pretrained(path)
    set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=0, pad_token_id=0, **sizes)
    LlamaForCausalLM(config).save_pretrained(path)


def changed_weights(before, after):
    from safetensors.torch import load_file

    old, new = (load_file(path / "model.safetensors") for path in (before, after))
    return {name for name in old if not old[name].equal(new[name])}


def test_fine_tuning_has_labels_for_the_replies_only(folder):
    trainer = importlib.import_module("trl_sft").make_trainer(
        folder / "chats.jsonl", str(folder / "model"), folder / "labels", tiny=True
    )
    for row, chat in zip(trainer.train_dataset, chats(folder), strict=True):
        labels = trainer.data_collator([row])["labels"][0]
        replies = "".join(message["content"] + END for message in chat if message["role"] == "assistant")
        assert trainer.processing_class.decode(labels[labels != -100]) == replies


@pytest.mark.parametrize("tiny", [True, False])
def test_fine_tuning_changes_the_weights(folder, tmp_path, tiny):
    main = importlib.import_module("trl_sft").main
    run(
        main,
        folder / "chats.jsonl",
        "--model",
        folder / "model",
        "--out",
        tmp_path,
        "--steps 2",
        "--tiny" if tiny else "",
    )
    changed = changed_weights(folder / "model", tmp_path)
    assert "model.layers.2.mlp.up_proj.weight" in changed
    assert ("model.layers.0.mlp.up_proj.weight" in changed) != tiny


@pytest.fixture(scope="module")
def grpo(folder):
    """Two updates, with a record of what was sampled, what the loss was given, and the rewards that TRL used."""
    example = importlib.import_module("trl_grpo")
    out = folder / "grpo"
    trainer = example.make_trainer(TASKS, str(folder / "model"), out, tiny=True, steps=2, prompt_version="compact")
    tokenizer = trainer.processing_class
    likely = tokenizer.convert_tokens_to_ids([*REPLIES, END])
    trainer.generation_config.max_new_tokens = 2
    trainer.generation_config.sequence_bias = {(token,): 6.0 for token in likely}
    seen = SimpleNamespace(out=out, tokenizer=tokenizer, sampled={}, batches=[], rewards=[])
    sample, loss, reward = example.sample_replies, trainer.compute_loss, trainer._calculate_rewards

    def sample_replies(trainer, episodes):
        replies = sample(trainer, episodes)
        for episode, reply in zip(episodes, replies, strict=True):
            seen.sampled.setdefault(episode, []).append(list(reply))
        return replies

    def compute_loss(model, inputs, **more):
        seen.batches.append(inputs)
        return loss(model, inputs, **more)

    def calculate_rewards(*args):
        rewards = reward(*args)
        seen.rewards += rewards[:, 0].tolist()
        return rewards

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(example, "sample_replies", sample_replies)
        patch.setattr(trainer, "compute_loss", compute_loss)
        patch.setattr(trainer, "_calculate_rewards", calculate_rewards)
        trainer.train()
    trainer.save_model()
    return seen


def test_the_loss_covers_exactly_the_sampled_tokens(grpo):
    trained = [b["completion_ids"][(b["completion_mask"] * b["tool_mask"]).bool()].tolist() for b in grpo.batches]
    sampled = [[token for reply in replies for token in reply] for replies in grpo.sampled.values()]
    assert len(trained) == 8
    assert sorted(trained) == sorted(sampled)


def test_the_tokens_are_the_chat_whether_or_not_a_reply_is_cut_off(grpo):
    tokenizer, ends = grpo.tokenizer, set()
    for episode, replies in grpo.sampled.items():
        chat = episode.env.messages()[:-1]
        for message, reply in zip(chat[2::2], replies, strict=True):
            message["content"] = tokenizer.decode(reply).removesuffix(END)
            assert END not in message["content"]
            ends.add(reply[-1] == tokenizer.eos_token_id)
        expected = tokenizer.apply_chat_template(chat, tokenize=False).removesuffix(END + "\n")
        assert tokenizer.decode(episode.prompt + episode.completion).removesuffix(END) == expected
    assert ends == {True, False}


def test_a_group_plays_one_task_in_one_seat(grpo):
    games = [(each.env.aec.game.scenario.task_id, each.env.seat) for each in grpo.sampled]
    assert games == [games[0]] * 4 + [games[4]] * 4
    assert games[0] != games[4]


def test_rewards_equal_a_replay_of_the_traces(grpo):
    log = [json.loads(line) for line in (grpo.out / "rewards.jsonl").read_text("utf-8").splitlines()]
    replayed = [load_trace(grpo.out / "traces" / game["trace"]).rescore().score for game in log]
    assert len(set(replayed)) > 2
    assert [game["reward"] for game in log] == pytest.approx(replayed, abs=1e-9)
    assert grpo.rewards == pytest.approx(replayed, abs=1e-6)  # TRL holds them in float32.


def test_grpo_changes_the_weights(folder, grpo):
    assert "model.layers.2.mlp.up_proj.weight" in changed_weights(folder / "model", grpo.out)


@pytest.mark.parametrize(("script", "data"), [("trl_sft", "chats.jsonl"), ("trl_grpo", "tasks.jsonl")])
def test_no_script_writes_into_a_folder_that_has_any_file_of_an_earlier_run(folder, grpo, tmp_path, script, data):
    main, files = importlib.import_module(script).main, [path for path in grpo.out.rglob("*") if path.is_file()]
    assert grpo.out / "model.safetensors" in files
    for number, file in enumerate(files):
        out = tmp_path / str(number)
        (left := out / file.relative_to(grpo.out)).parent.mkdir(parents=True)
        left.write_bytes(file.read_bytes())
        output = run(main, folder / data, "--model", folder / "model", "--tiny --steps 1 --out", out, status=2)
        assert "holds an earlier run" in output
        assert [path for path in out.rglob("*") if path.is_file()] == [left]
        assert left.read_bytes() == file.read_bytes()


def test_the_measuring_server_replies_as_plain_greedy_decoding_does(folder, monkeypatch):
    import torch

    monkeypatch.syspath_prepend(EXAMPLES.parents[1] / "benchmarks" / "quality")
    served = importlib.import_module("greedy_server").GreedyModel(str(folder / "model"))
    for weights in served.model.parameters():  # As initialised, attention is so even that a wrong cache would not show.
        weights.data *= 10
    first, second = chats(folder)[:2]
    for chat in (first[:2], first[:4], first[:4], second[:4], first[:2]):
        prompt = served.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        plain = served.model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=30)
        assert served.generate(prompt, 30) == plain[0, len(prompt) :].tolist()
