"""The tags that say which code a run was made with."""

import re
from collections.abc import Mapping, Sequence

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")  # the name of an interpreter
PACKAGES = (
    *("torch", "transformers", "accelerate", "lightning", "pytorch_lightning", "deepspeed", "trl", "peft", "datasets"),
    *("flash_attn", "triton", "bitsandbytes", "megatron_core", "vllm", "jax", "flax", "tensorflow", "keras", "numpy"),
)
TAGS = ("git_commit", "git_dirty", "python", "driver", *PACKAGES)
_FULL_COMMIT = re.compile(r"\b([0-9a-f]{7})[0-9a-f]{33,57}\b")

Tags = Mapping[str, str]


def values_of(key: str, runs: Sequence[Tags]) -> list[str]:
    return list(dict.fromkeys(tags[key] for tags in runs if key in tags))


def differing(base: Sequence[Tags], candidate: Sequence[Tags]) -> dict[str, tuple[str, str]]:
    """Pair the values that differ between two sides' runs. A dirty tree is listed even if both have one."""
    found: dict[str, tuple[str, str]] = {}
    for key in TAGS:
        ours, theirs = values_of(key, base), values_of(key, candidate)
        if ours and theirs and (set(ours) != set(theirs) or (key == "git_dirty" and "true" in ours)):
            found[key] = ", ".join(ours), ", ".join(theirs)
    return found


def shortened(value: str) -> str:
    """Cut each commit's hash to the length that git shows."""
    return _FULL_COMMIT.sub(r"\1", value)
