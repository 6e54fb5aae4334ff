"""Gets the demo's model onto this machine, once."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from liftbench.core.errors import PreflightError, describe, missing_extra

MODEL = "SmolLM2-135M-Instruct"
REPOSITORY = f"HuggingFaceTB/{MODEL}"


def prepare_model(folder: Path, say: Callable[[str], None]) -> Path:
    """The path of the model's GGUF file in `folder`, downloaded and converted if it is absent."""
    require_extra()
    model = folder / f"{MODEL}-Q8_0.gguf"
    try:
        if model.is_file():
            return model
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(model, say):
            if not model.is_file():
                _build(model, say)
    except OSError as error:
        raise PreflightError(f"Could not store the model in {folder}: {describe(error)}") from error
    return model


def _lock(model: Path, say: Callable[[str], None]) -> FileLock:
    lock = FileLock(model.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
        lock.release()
    except Timeout:
        say("Waiting for another liftbench that is preparing the model")
    return lock


def _build(model: Path, say: Callable[[str], None]) -> None:
    from liftbench.features.demo.convert import convert

    say(f"Fetching {REPOSITORY} from Hugging Face (270 MB, first time only)")
    config = _download("config.json")
    tokenizer = _download("tokenizer.json")
    weights = _download("model.safetensors")

    say("Converting it for llama.cpp")
    # The lock makes a fixed name safe, and the next run overwrites what a killed one left.
    partial = model.with_suffix(".partial")
    try:
        convert(config, tokenizer, weights, partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(model)
    except (ValueError, KeyError) as error:
        raise PreflightError(
            f"Could not convert {REPOSITORY}: {describe(error)}. "
            f"To download it afresh, delete {weights.parents[2]}"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        # The model is public, and a stale saved token would get the request refused.
        return Path(hf_hub_download(REPOSITORY, name, token=False))
    except Exception as error:  # The hub, its HTTP client and its Xet client share no base class.
        reason = describe(error).split(". ")[0].rstrip(".")[:200]
        raise PreflightError(
            f"Could not download {REPOSITORY} from Hugging Face: {reason}. "
            "The demo needs the network the first time."
        ) from error


def require_extra() -> None:
    """Checks all packages at once, so that none is found missing after a long download."""
    if not all(find_spec(name) for name in ("gguf", "numpy", "xllamacpp")):
        raise missing_extra("demo", "The demo")
