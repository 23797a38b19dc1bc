"""Serves a Hugging Face chat model on loopback, for measurements on one CPU core. Decoding is always greedy.

It runs the very weights and tokenizer that were trained, with no conversion. Unlike `transformers serve`, it keeps the
last chat's attention cache, and checks several guessed tokens in each pass. Rounding aside,
neither changes a reply.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile
from threading import Thread
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

_GUESSES = 12
_CONTEXTS = (24, 8, 3)


class GreedyModel:
    def __init__(self, name: str, dtype: str = "float32") -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self._cache = DynamicCache()
        self._cached: list[int] = []
        self._follower: dict[tuple[int, ...], int] = {}

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """Answer a request in OpenAI's chat format."""
        prompt = self.tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True)["input_ids"]
        reply = self.generate(prompt, request["max_tokens"])
        message = {"role": "assistant", "content": self.tokenizer.decode(reply, skip_special_tokens=True)}
        reason = "stop" if reply[-1] == self.tokenizer.eos_token_id else "length"
        return {
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(reply)},
        }

    def generate(self, prompt: list[int], limit: int) -> list[int]:
        ids = list(prompt)
        while True:
            guesses = self._guess(ids)
            for token, guess in zip(self._predict(ids, guesses), [*guesses, None], strict=True):
                self._follower.update({tuple(ids[-size:]): token for size in _CONTEXTS})
                ids.append(token)
                if token == self.tokenizer.eos_token_id or len(ids) == len(prompt) + limit:
                    return ids[len(prompt) :]
                if token != guess:
                    break

    def _guess(self, ids: list[int]) -> list[int]:
        """Continue as earlier replies did after the same tokens."""
        longer = list(ids)
        while len(longer) < len(ids) + _GUESSES:
            known = [key for size in _CONTEXTS if (key := tuple(longer[-size:])) in self._follower]
            if not known or self._follower[known[0]] == self.tokenizer.eos_token_id:
                break
            longer.append(self._follower[known[0]])
        return longer[len(ids) :]

    @torch.inference_mode()
    def _predict(self, ids: list[int], guesses: list[int]) -> list[int]:
        """The likeliest token after `ids`, and after each guess."""
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(self._cached, ids[:-1], strict=False))))
        if shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        self._cached = ids + guesses
        new = torch.tensor([self._cached[shared:]])
        output = self.model(new, cache=self._cache, use_cache=True, logits_to_keep=len(guesses) + 1)
        return list(output.logits[0].argmax(-1).tolist())


@contextmanager
def serving(name: str, dtype: str) -> Iterator[str]:
    """Yield the base URL of a server that answers one request at a time."""
    model = GreedyModel(name, dtype)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(model.complete(request)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Keep the terminal for the run's progress."""

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
