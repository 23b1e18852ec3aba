"""The tags that say which code a run was made with."""

import re
from collections.abc import Mapping

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")  # the name of an interpreter
PACKAGES = (
    *("torch", "transformers", "accelerate", "lightning", "pytorch_lightning", "deepspeed", "trl", "peft", "datasets"),
    *("flash_attn", "triton", "bitsandbytes", "megatron_core", "vllm", "jax", "flax", "tensorflow", "keras", "numpy"),
)
TAGS = ("git_commit", "git_dirty", "python", "driver", *PACKAGES)
_SHORT_COMMIT = 7


def shown(tags: Mapping[str, str]) -> dict[str, str]:
    """Pick these tags for a table. The commit is shortened, and marked if the tree was dirty."""
    found = {key: tags[key] for key in TAGS[2:] if key in tags}
    if commit := tags.get("git_commit", "")[:_SHORT_COMMIT]:
        return {"commit": f"{commit}-dirty" if tags.get("git_dirty") == "true" else commit} | found
    return found
