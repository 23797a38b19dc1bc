#!/bin/sh
# Reproduces "Language models" in docs/results.md, then tries GRPO. Run it from the root, with the extras llm and trl.
# It downloads two models. Allow three hours on two cores.
set -eu
out=${1:-runs/fine-tuning}
game="--agents 3 --slots 4 --meetings 2 --meeting-size 2"
measure="python benchmarks/quality/fine_tuning.py"
mkdir -p "$out"

calbench generate $game --count 400 --seed 1 --out "$out/train.jsonl"
calbench generate $game --count 60 --seed 2 --out "$out/candidates.jsonl"
$measure unseen "$out/candidates.jsonl" --seen "$out/train.jsonl" --count 50 --out "$out/test.jsonl"

calbench eval --team imap --no-exposure --tasks "$out/train.jsonl" --max-sweeps 4 --out "$out/teacher"
calbench export "$out/teacher" --prompt-version compact --no-labels --out "$out/chats.jsonl"
python training/examples/trl_sft.py "$out/chats.jsonl" --tiny --out "$out/sft-model"
python training/examples/trl_grpo.py "$out/train.jsonl" --tiny --prompt-version compact --model "$out/sft-model" \
    --out "$out/grpo-model"
$measure replay "$out/grpo-model"

play() { $measure play --tasks "$out/test.jsonl" "$@"; }
play --out "$out/scripted"
play --out "$out/untuned" --model HuggingFaceTB/SmolLM2-135M-Instruct
play --out "$out/sft" --model "$out/sft-model"
play --out "$out/grpo" --model "$out/grpo-model"
larger="--model HuggingFaceTB/SmolLM2-1.7B-Instruct --limit 2"
play --out "$out/untuned-1.7b" $larger
play --out "$out/untuned-1.7b-v2" $larger --prompt-version 2 --max-tokens 256
$measure table "$out/scripted" "$out/untuned" "$out/sft" "$out/grpo" "$out/untuned-1.7b" "$out/untuned-1.7b-v2"
calbench report "$out/scripted" "$out/sft" "$out/grpo" --out "$out/comparison"
