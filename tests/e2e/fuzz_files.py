"""Gives rdt-host damaged configs, rules, traces and measurements. Each must be used, or refused with its cause.

Usage: fuzz_files.py BINARY TARGET CASES [FIRST_SEED]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

# The words after `run`, and the files that they name.
Case = tuple[str, dict[str, str]]

ROOT = Path(__file__).resolve().parents[2]
# A well-formed file may also describe more than the simulated machine holds.
REFUSALS = {"bad-input", "usage", "out-of-memory", "limit"}

NUMBERS = [0, 1, 2, 3, 7, 64, 128, 129, 256, -1, 0.5, 1e3, 65537, 2**31 - 1, 2**31, 2**64 - 1, 1e308, 1e-320]
ODD_WORDS = ["", "null", "true", "NaN", "[]", "{}", '""', "[[0]]", "\0", "\x1b[2J", "\U0001f600", "9" * 5000]
TOKEN = re.compile(r"\d+(?:\.\d+)?|[A-Za-z_{}]{2,}|\s+|.", re.DOTALL)

CONFIG = json.dumps(
    {
        "model_type": "qwen3_moe",
        "torch_dtype": "bfloat16",
        "hidden_size": 128,
        "intermediate_size": 256,
        "moe_intermediate_size": 256,
        "vocab_size": 40,
        "tie_word_embeddings": True,
        "attention_bias": False,
        "num_hidden_layers": 2,
        "mlp_only_layers": [1],
        "decoder_sparse_step": 1,
        "layer_types": ["full_attention", "sliding_attention"],
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 128,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "n_group": 2,
        "topk_group": 1,
    },
    indent=1,
)
LAYOUTS = [
    "--trainers 3",
    "--trainers 2 --tp 2",
    "--tp 2 --ep --dtype F16 --strategy gather",
    "--trainers 3 --tp 2 --dtype F8_E4M3",
    "--trainers 4 --trainer-layout megatron --trainer-tp 2 --trainer-pp 2 --tp 2",
]
TRACES = [
    '{"timestamp": 500, "input_length": 600, "hash_ids": [0, 1]}\n'
    '{"timestamp": 1500, "input_length": 1100, "hash_ids": [0, 2, "3"]}\n',
    '{"chat_id": 7, "timestamp": 0.5, "input_length": 9, "hash_ids": [0]}\n'
    '{"chat_id": 8, "timestamp": 1.5, "input_length": 33, "hash_ids": [0, 1, 2]}\n',
    "TIMESTAMP,ContextTokens\n2023-11-16 23:59:59.75,512\n2023-11-17T01:00:04+01:00,513\n",
    'sep=;\nA title\nTIMESTAMP;ContextTokens\n"5/13/2024 6:15 PM";1 025\n5/14/2024 18:15 UTC;374,0\n',
    "Timestamp\tModel\tRequest tokens\n5\tone\t1300\n9.25\ttwo\t3.74E+02\n",
]


def damaged(random: Random, text: str) -> str:
    """Most changes keep a token's kind, so that the file is still read to its end."""
    tokens: list[str] = TOKEN.findall(text)
    for _ in range(random.randint(1, 3)):
        numbers = [place for place, token in enumerate(tokens) if token[:1].isdigit()]
        words = [place for place, token in enumerate(tokens) if token[:1].isalpha()]
        anywhere = random.randrange(len(tokens))
        change = random.randrange(16)
        if change < 7 and numbers:
            tokens[random.choice(numbers)] = str(random.choice(NUMBERS))
        elif change < 12 and words:
            tokens[random.choice(words)] = tokens[random.choice(words)]
        elif change < 14:
            tokens[random.choice([anywhere, *numbers])] = random.choice(ODD_WORDS)
        elif change < 15:
            tokens[anywhere] = random.choice(tokens)
        else:
            del tokens[anywhere + 1 :]
    return "".join(tokens)


def mixed_rules(random: Random, text: str) -> str:
    """Gives some lines the value that their key has in another rule, or swaps them for any line of a rule."""
    lines = text.splitlines()
    places = [place for place in range(lines.index("[[tensor]]"), len(lines)) if " = " in lines[place]]
    for place in random.sample(places, random.randint(1, 3)):
        key = lines[place].split()[0]
        same_key = [other for other in places if lines[other].startswith(key)]
        lines[place] = lines[random.choice(same_key if random.randrange(4) else places)]
    return "\n".join(lines)


def config_case(random: Random) -> Case:
    command = random.choice(
        [
            *(f"weight-sync -- --rounds 1 {layout}" for layout in LAYOUTS),
            "kv-handoff -- --requests 2",
            "kv-handoff -- --requests 2 --prefill-tp 2",
            "moe-dispatch -- --ranks 2 --tokens 4 --rounds 1",
        ]
    )
    return command.replace("--", "--input config=config --", 1), {"config": damaged(random, CONFIG)}


def rules_case(random: Random) -> Case:
    family = random.choice(["llama", "qwen3_moe"])
    rules = (ROOT / f"workloads/weight-sync/rules/{family}.toml").read_text()
    change = random.choice([damaged, mixed_rules])
    command = f"weight-sync --input config=config --input rules=rules -- --rounds 1 {random.choice(LAYOUTS)}"
    return command, {"config": CONFIG.replace("qwen3_moe", family), "rules": change(random, rules)}


def trace_case(random: Random) -> Case:
    arguments = random.choice(["", "--paced", "--paced", "--requests 1", "--block-tokens 64 --time-unit ms --paced"])
    return f"kv-handoff --input trace=trace -- {arguments}", {"trace": damaged(random, random.choice(TRACES))}


def link_case(random: Random) -> Case:
    times = {size: 30 + size / 1e5 for size in (8, 1 << 10, 1 << 20, 1 << 30)}
    log = "# Collective test starting: all_reduce_perf\n# Rank 0 on a\n# Rank 1 on b\n# size count time algbw busbw\n"
    rows = []
    for size, time in times.items():
        rate = size / time / 1e3
        log += f"{size} {size // 4} float sum -1 {time:.2f} {rate:.2f} {rate:.2f} 0\n"
        rows.append({"bytes": size, "p50_us": time, "time_us": time})
    bench = {"status": "passed", "depth": 4, "iters": 20, "transport": "nccl", "workers": 2, "nodes": 1, "rows": rows}
    results = [json.dumps({**bench, "pattern": pattern}) for pattern in ("one-to-one", "all-gather")]
    return "ping-pong --link ./link -- --rounds 1", {"link": damaged(random, random.choice([log, log, *results]))}


TARGETS = {"config": config_case, "rules": rules_case, "trace": trace_case, "link": link_case}


def passes(binary: str, command: str, files: dict[str, str]) -> bool:
    """Whether the run passes. It must otherwise be refused, and not crash or hang."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        words = [binary, "run", "--json", "--sim", "--memory=64M", "--timeout=60s", *command.split()]
        ended = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    assert "panicked" not in ended.stderr and "\x1b" not in ended.stderr, ended.stderr
    error = json.loads(ended.stdout).get("error")
    assert error is None or error["kind"] in REFUSALS, error
    return error is None


def main(binary: str, target: str, cases: str, first_seed: str = "0") -> None:
    outcomes = set()
    for seed in range(int(first_seed), int(first_seed) + int(cases)):
        command, files = TARGETS[target](Random(seed))
        try:
            outcomes.add(passes(binary, command, files))
        except Exception:
            print(f"case {seed}: run --sim {command}, with {files}", file=sys.stderr)
            raise
    assert outcomes == {True, False}, "the cases all passed, or were all refused"


if __name__ == "__main__":
    main(*sys.argv[1:])
