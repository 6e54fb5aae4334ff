"""Fetches a dataset's files from the Hugging Face hub, and remembers the revision."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from liftbench.core.errors import LiftbenchError, PreflightError, UsageError, describe, suggest
from liftbench.store import home
from liftbench.tasks.rows import READERS

# The commit of each built-in dataset that its grader was written for. Makers replace rows in place,
# and other rows may not fit a grader, its images or its scripts. `NAME@main` asks for the newest.
COMMITS = {
    "allenai/ai2_arc": "210d026faf9955653af8916fad021475a3f00453",
    "bigcode/bigcodebench": "b74c0d0bf70d2c0bc459be537895cca163007f1a",
    "codeparrot/apps": "21e74ddf8de1a21436da12e3e653065c5213e9d1",
    "deepmind/code_contests": "802411c3010cb00d1b05bad57ca77365a3c699d6",
    "DigitalLearningGmbH/MATH-lighteval": "0530c78699ea5e8eb5530600900e1f328b48acad",
    "gaia-benchmark/GAIA": "682dd723ee1e1697e00360edccf2366dc8418dd9",
    "google-research-datasets/mbpp": "4bb6404fdc6cacfda99d4ac4205087b89d32030c",
    "MMMU/MMMU": "98e6ac0cb9b7b2cd2c991b85a50762edc4aedc68",
    "newfacade/LeetCodeDataset": "215604aeed660029df7de2fea5a4d7b6ed476a08",
    "openai/gsm8k": "740312add88f781978c0658806c59bc2815b9866",
    "openai/openai_humaneval": "7dce6050a7d6d172f3cc5c32aa97f52fa1a2e544",
    "Rowan/hellaswag": "218ec52e09a7e7462a5400043bb9a69a41d06b76",
    # The last commit before V2, whose tests do not fit V1's images and scripts.
    "ScaleAI/SWE-bench_Pro": "7ab5114912baf22bb098818e604c02fe7ad2c11f",
    "sunblaze-ucb/cybergym": "bde190ded494e52bc684b66073b436c9d992c7c6",
    # These three have the columns of the `swebench` package's version 5.
    "SWE-bench/SWE-bench": "c6fe717fd7a4c3ac1daa4055a4fd082c6a1d28a2",
    "SWE-bench/SWE-bench_Lite": "b0dde1093fe417d83b7184254edf8199c1f0dff5",
    "SWE-bench/SWE-bench_Verified": "78f471bf655a3137b2e8a75af1501690ec009ec3",
    "truthfulqa/truthful_qa": "741b8276f2d1982aa3d5b832d3ee81ed3b896490",
    "walledai/HarmBench": "fb6c2afd5a2a943d701d6db3efab87d077e81be5",
    "zai-org/LongBench": "5e628be450b7e67fb7ae6e201bd6d8f7056f7672",
}
_RENAMED = {
    "gsm8k": "openai/gsm8k",
    "openai_humaneval": "openai/openai_humaneval",
    # These copies have the same tasks, with the columns that grading needs.
    **{
        f"{owner}/swe-bench{part.lower()}": f"SWE-bench/SWE-bench{part}"
        for owner in ("princeton-nlp", "swe-bench")
        for part in ("", "_Lite", "_Verified")
    },
}
_LOOKUP_SECONDS = 30
_Choose = Callable[[Sequence[str], Sequence[Mapping[str, Any]]], list[str]]
"""Picks from the files' names, given the dataset card's `configs`."""


def current_name(dataset: str) -> str:
    return _RENAMED.get(dataset.lower(), dataset)


def fetch(
    dataset: str, subset: str | None, split: str, environ: Mapping[str, str]
) -> tuple[list[Path], str]:
    """Downloads a split's files, and returns them with their commit.

    Without `@revision` or a pinned commit, the first download is kept.
    """
    choose = partial(choose_files, subset=subset, split=split)
    return _fetch(dataset, (subset, split), choose, environ)


def fetch_subsets(
    dataset: str, subsets: Sequence[str], split: str, environ: Mapping[str, str]
) -> tuple[dict[str | None, list[Path]], str]:
    """Fetch several subsets, all at one commit, whichever of them was first asked for."""
    name, commit = dataset.partition("@")[0], _fetch(dataset, (), lambda *_: [], environ)[1]
    return {each: fetch(f"{name}@{commit}", each, split, environ)[0] for each in subsets}, commit


def fetch_folder(
    dataset: str, patterns: Sequence[str], environ: Mapping[str, str]
) -> tuple[Path, str]:
    """The dataset's own folder, with at least the files that match."""

    def choose(listed: Sequence[str], configs: object) -> list[str]:
        for pattern in patterns:
            if not any(fnmatch(name, pattern) for name in listed):
                raise UsageError(f"it has no file {pattern}; it may have been laid out anew")
        return sorted(name for name in listed if any(fnmatch(name, each) for each in patterns))

    paths, commit = _fetch(dataset, (tuple(patterns),), choose, environ)
    return next(folder for folder in paths[0].parents if folder.name == commit), commit


def other_copies(files: Iterable[Path]) -> list[Path]:
    """Where else the hub's libraries keep the dataset that these downloaded files belong to."""
    caches = {each for path in files for each in path.parents if each.name.startswith("datasets--")}
    found = []
    for cache in sorted(caches):
        converted = cache.parent.parent / "datasets"  # This is the cache of the `datasets` library.
        name = cache.name.removeprefix("datasets--").replace("--", "___")
        # That library turns a name such as ai2_ARC into snake case.
        wanted = name.replace("_", "").lower()
        listed = converted.iterdir() if converted.is_dir() else ()
        found += [cache, *(p for p in listed if p.name.replace("_", "").lower() == wanted)]
    return found


def _fetch(
    dataset: str, what: tuple[object, ...], choose: _Choose, environ: Mapping[str, str]
) -> tuple[list[Path], str]:
    name, _, revision = dataset.partition("@")
    name = name if revision and "/" in name else current_name(name)
    revision = revision or COMMITS.get(name, "")
    key = sha256(repr((name, revision, *what)).encode()).hexdigest()[:24]
    memo = home(environ) / "datasets" / f"{key}.json"
    if not revision or re.fullmatch(r"[0-9a-f]{40}", revision):
        with suppress(OSError, ValueError):
            names, commit = json.loads(memo.read_bytes())
            if all(Path(each).exists() for each in names):
                return [Path(each) for each in names], commit
    paths, commit = _download(name, revision or None, choose, environ.get("HF_TOKEN"))
    memo.parent.mkdir(parents=True, exist_ok=True)
    memo.write_text(json.dumps([list(map(str, paths)), commit]))
    return paths, commit


def _download(
    name: str, revision: str | None, choose: _Choose, token: str | None
) -> tuple[list[Path], str]:
    from huggingface_hub import HfApi, errors

    api = HfApi(token=token)
    try:
        info = api.dataset_info(name, revision=revision, timeout=_LOOKUP_SECONDS)
        listed = [sibling.rfilename for sibling in info.siblings or []]
        configs = (info.card_data.get("configs") if info.card_data else None) or []
        return [
            Path(api.hf_hub_download(name, file, repo_type="dataset", revision=info.sha))
            for file in choose(listed, configs)
        ], str(info.sha)
    except LiftbenchError as error:
        raise UsageError(f"dataset {name}: {error}") from None
    except errors.GatedRepoError:
        page = f"{api.endpoint}/datasets/{name}"
        advice = f"accept its terms at {page} and set HF_TOKEN"
        raise UsageError(f"dataset {name} is gated: {advice}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(f"'{name}' is neither a file here nor a dataset on the hub") from None
    except errors.RevisionNotFoundError:
        raise UsageError(f"dataset {name} has no revision '{revision}'") from None
    except Exception as error:
        raise PreflightError(
            f"cannot fetch {name} from the hub: {describe(error)}\n"
            "To work offline, set `dataset:` to a local file."
        ) from error


def choose_files(
    listed: Sequence[str], configs: Sequence[Mapping[str, Any]], subset: str | None, split: str
) -> list[str]:
    """Choose by the dataset card's `configs` if it has them, else by the words in the files' paths."""
    data = sorted(name for name in listed if Path(name.removesuffix(".gz")).suffix in READERS)
    # A workbook beside other data is a copy for people to look at.
    data = [name for name in data if not name.endswith((".xlsx", ".xlsm"))] or data
    if configs:
        patterns = _patterns(_config(configs, subset), split)
        chosen = [name for name in data if any(fnmatch(name, each) for each in patterns)]
    else:
        chosen = [name for name in data if _has_word(name, split)]
        if split == "train" and not chosen and len(data) == 1:
            chosen = data
        chosen = [name for name in chosen if subset is None or _has_word(name, subset)]
        if len({Path(name).parent for name in chosen}) > 1:
            raise UsageError(f"choose a `subset`; split '{split}' is in {', '.join(chosen[:8])}")
    if not chosen:
        raise UsageError(f"no data file for split '{split}' among: {', '.join(data[:8]) or 'none'}")
    # A copy in a second format would count each row twice.
    return [name for name in chosen if Path(name).suffix == Path(chosen[0]).suffix]


def _has_word(path: str, word: str) -> bool:
    return re.search(rf"(?<![A-Za-z]){re.escape(word)}(?![A-Za-z])", path) is not None


def _config(configs: Sequence[Mapping[str, Any]], subset: str | None) -> Mapping[str, Any]:
    by_name = {str(config.get("config_name")): config for config in configs}
    defaults = [name for name, each in by_name.items() if each.get("default") or name == "default"]
    name = subset or next(iter(by_name if len(by_name) == 1 else defaults), "")
    if name not in by_name:
        raise UsageError(f"it has no subset '{name}'; {suggest(name, by_name)}")
    return by_name[name]


def _patterns(config: Mapping[str, Any], split: str) -> list[str]:
    usual = {"split": split, "path": f"{config.get('data_dir', '')}*{split}*"}
    files = config.get("data_files") or [usual]
    splits: dict[str, list[str]] = {}
    for entry in [files] if isinstance(files, str) else files:
        name, paths = (
            ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        )
        splits.setdefault(name, []).extend([paths] if isinstance(paths, str) else paths)
    if split not in splits:
        raise UsageError(f"it has no split '{split}'; {suggest(split, splits)}")
    return splits[split]
