"""The keys of a project's config.yaml, and the kinds of value that its other files share.

It must not import config/schema.py, which loads the graders and would double `task scan`'s time.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from liftbench.config.validation import Duration, Lowercased, OneOrMany
from liftbench.core.grading import SUITE_SECONDS

API_VERSION = "bench.ber.run/v1alpha1"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", re.IGNORECASE)


def _megabytes(value: Any) -> int:
    """Parses a memory size into MiB.

    As in Docker, 4g, 4GB and 4GiB are the same, and a bare number is bytes.
    """
    found = _SIZE.fullmatch(str(value).strip())
    size = float(found[1]) * 1024 ** " kmgt".index(found[2].lower() or " ") if found else 0
    if not 2**26 <= size < 2**60:
        raise PydanticCustomError("size", "must be a size of at least 64MiB, such as 4GiB")
    return int(size / 2**20)


def _with_one_group(pattern: str) -> str:
    try:
        if re.compile(pattern).groups == 1:
            return pattern
    except re.error:
        pass
    raise PydanticCustomError("pattern", "must be a regular expression with one (group)")


def _web_address(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:\d{1,5})?(/\S*)?", url):
        raise PydanticCustomError("url", "must be an address such as https://example.com/{id}")
    return url


def _commit(value: Any) -> str:
    if not re.fullmatch(r"[0-9a-f]{7,64}", text := str(value).strip().lower()):
        raise PydanticCustomError("commit", "must be a commit's hash")
    return text


CommitHash = Annotated[str, BeforeValidator(_commit)]
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMany]
Hosts = Annotated[
    list[Annotated[str, Field(pattern=r"^(\*\.)?[\w.-]+(:\d+)?$"), Lowercased]], OneOrMany
]
HostAddress = Annotated[str, Field(pattern=r"^(https?://)?[\w.-]+(:\d{1,5})?(/[\w./-]*)?$")]
NewSourceName = BeforeValidator(
    lambda value: "pull_request" if value == "pr_description" else value
)
"""Reads BERBench 0.1's name for a prompt that comes from the pull request."""
ImageMode = Annotated[Literal["shared", "per-commit"], Lowercased]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, data: Any) -> Any:
        """Drops known keys that are null or "", which Go programs write for what is not set."""
        if isinstance(data, dict):
            known = cls.model_fields
            return {k: v for k, v in data.items() if v not in (None, "") or k not in known}
        return {} if data is None else data


class VersionedKeys(Keys):
    apiVersion: Literal["bench.ber.run/v1alpha1"] | None = Field(
        None, description="BERBench's label for its format."
    )


class ResourceKeys(Keys):
    cpus: float | None = Field(None, gt=0, description="For each trial.")
    memory: Annotated[int, BeforeValidator(_megabytes)] | None = Field(
        None, description="For each trial, such as 4GiB."
    )
    pids: int | None = Field(None, ge=8, description="The most processes in a trial.")


class DefaultsKeys(Keys):
    attempts: int | None = Field(None, ge=1, le=1000, description="For an evaluation. Default: 1.")
    concurrency: int | None = Field(
        None, ge=1, le=10_000, description="Agents at work at once. Default: 1."
    )
    cell_timeout: Duration | None = Field(
        None, description="The agent's time, such as 90s or 1h30m. Default: 20m."
    )
    resources: ResourceKeys = Field(default_factory=ResourceKeys)


class SourceKeys(Keys):
    """Where the repository is hosted. What is not set follows from its remote."""

    provider: Annotated[Literal["github", "gitlab"], Lowercased] | None = Field(
        None, description="Needed only if the host's name does not say."
    )
    host: HostAddress | None = Field(
        None, description="A name or an address. Default: the remote's."
    )
    owner: str | None = Field(None, description="Default: the remote's.")
    repo: str | None = Field(None, description="Default: the remote's.")
    remote: str | None = Field(None, repr=False, description="Default: upstream, or else origin.")


class IssueTracker(Keys):
    kind: Annotated[Literal["trac", "jira", "bugzilla", "redmine", "url"], Lowercased] = Field(
        description="Only Jira and Trac are read. For others, the address is printed."
    )
    url: Annotated[str, AfterValidator(_web_address)] = Field(
        description="A ticket's address, with {id}."
    )
    ref_patterns: Annotated[list[Annotated[str, AfterValidator(_with_one_group)]], OneOrMany] = (
        Field([], description="More patterns for a ticket's id, each with one group.")
    )


class HarvestSettings(Keys):
    prompt_source: Annotated[
        Literal["auto", "issue", "pull_request"], NewSourceName, Lowercased
    ] = Field("auto", description="issue refuses a change that has none.")
    test_patterns: Texts = Field(
        [], description="Globs for tests and their data, in place of the usual ones."
    )
    """If any are given, they replace the built-in patterns."""
    noise_patterns: Texts = Field([], description="Globs for files that go into neither patch.")
    issue_tracker: IssueTracker | None = None


class AgentKeys(Keys):
    allow_hosts: Hosts = Field([], description="More hosts that an agent may reach.")


class DockerKeys(Keys):
    image_mode: ImageMode | None = Field(None, description="It has no effect.")
    env_commit: str | None = Field(None, description="It has no effect.")


class EnvironmentKeys(Keys):
    preset: Annotated[Literal["python", "node", "go", "rust"], Lowercased] | None = Field(
        None, description="It supplies setup and dependency_files, unless you set them."
    )
    setup: Texts | None = Field(
        None, description="Shell steps that build the local sandbox's environment, with network."
    )
    """Like `dependency_files`, it replaces the preset's."""
    before_setup: Texts = Field([], description="More steps to run first.")
    after_setup: Texts = Field([], description="More steps to run last.")
    dependency_files: Texts | None = Field(
        None, description="Globs. Commits in which they are equal share an environment."
    )


class VerifyKeys(Keys):
    runner: Annotated[str, Lowercased] | None = Field(None, description="The test runner's name.")
    command: str | None = Field(
        None, description="A shell line that may hold {tests} and {report}."
    )
    suite_seconds: float = Field(
        SUITE_SECONDS, ge=0, description="The time for each task's other tests. 0 runs none."
    )


class SharedFile(VersionedKeys):
    defaults: DefaultsKeys = Field(default_factory=DefaultsKeys)
    agent: AgentKeys = Field(default_factory=AgentKeys)
    results: str | None = Field(None, description="It has no effect.")


class UserFile(SharedFile):
    kind: Literal["UserConfig"] | None = None
    credentials: dict[str, Any] = {}


class ProjectFile(SharedFile):
    kind: Literal["Project"] | None = Field(
        None, description="BERBench's label for this kind of file."
    )
    source: SourceKeys = Field(default_factory=SourceKeys)
    dockerfile: str | None = Field(
        None, description="Builds the environment. It is relative to the repository's top."
    )
    harvest: HarvestSettings = Field(default_factory=HarvestSettings)
    docker: DockerKeys = Field(default_factory=DockerKeys)
    environment: EnvironmentKeys = Field(default_factory=EnvironmentKeys)
    verify: VerifyKeys = Field(default_factory=VerifyKeys)
