"""What `doctor` checks in a repository's project."""

from collections import Counter
from collections.abc import Iterator

from liftbench.config import document
from liftbench.core.errors import UsageError
from liftbench.core.text import count
from liftbench.features.compat.berbench import files
from liftbench.features.compat.berbench.translation import Evaluation
from liftbench.features.repository.forges.tokens import forge_access
from liftbench.features.repository.harvest.repository import Repository
from liftbench.features.repository.project import Project
from liftbench.features.repository.proofs import standing
from liftbench.features.repository.task_files import load_task, task_ids
from liftbench.graders.runners import runner_named


def check_up(project: Project) -> Iterator[str]:
    """Raises UsageError for what would stop a harvest or a run. It makes no request."""
    yield str(project.folder)
    with Repository(project, api=False) as repo:
        if repo.site and repo.site.provider:
            token = "a token" if forge_access(repo.site).authorization else "no token"
            yield f"forge: {repo.site.provider}, {repo.site.path}, {token}"
        else:
            yield "forge: none, so prompts come from commit messages"
        tasks = [load_task(project, name) for name in task_ids(project)]
        absent = [task.id for task in tasks if not repo.git.commit_of(task.base_commit)]
        if repo.git.is_shallow:
            yield "Warning: this clone is shallow; `git fetch --unshallow` gives more tasks"
    if not (project.dockerfile.is_file() or project.setup):
        raise UsageError(f"there is no {project.dockerfile}, and no environment.setup")
    ways = {"Docker": project.dockerfile.is_file(), "the local sandbox": project.setup}
    yield f"environment: for {' and '.join(way for way, is_there in ways.items() if is_there)}"
    if project.runner or project.verify_command:
        yield f"tests: {project.verify_command or runner_named(project.runner or '').name}"
    else:
        yield "Warning: new tasks need verify.runner or verify.command in config.yaml"
    states = Counter(str(standing(project, task)) for task in tasks)
    yield "tasks: " + (", ".join(f"{n:,} {state}" for state, n in states.items()) or "none yet")
    for name, path in files.names(project).items():
        evaluation = Evaluation(path, document.read_file(path))
        yield f"evaluation {name}: {count(len(evaluation.checked_arms()), 'setup')}"
        yield from (f"Warning: {each}" for each in evaluation.missing_variables())
    if absent:
        yield f"Warning: this clone lacks the base commit of {', '.join(absent)}"
    for warning in (*project.warnings, *(each for task in tasks for each in task.warnings)):
        yield f"Warning: {warning}"
