"""liftbench demo"""

import secrets
import sys
from pathlib import Path

import click

from liftbench.console.files import check_output
from liftbench.console.printing import say

_BEFORE = """\
This demo asks whether a calculator MCP server helps SmolLM2-135M-Instruct with arithmetic.
The model is tiny and runs on this machine. Both arms are given worked examples, without which
it calls no tool. The questions are freshly drawn. It says nothing about large models.
"""
_AFTER = """
That was an ordinary experiment: {path}

To try your own server, in its folder:

    liftbench init --server "python3 my_server.py"
    liftbench run --dry-run"""


@click.command()
@click.option("-n", "--sample", "questions", type=int, default=12, help="How many questions.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write the results as JSON.")
@click.option("-v", "--verbose", count=True, help="Show each trial; -vv each step too.")
def demo(questions: int, output: Path | None, verbose: int) -> None:
    """Get a real verdict from a tiny local model, with no key."""
    from liftbench.config.experiment import load_experiment
    from liftbench.console.session import run_and_show
    from liftbench.features.demo.experiment import write_experiment
    from liftbench.features.demo.serve import serve
    from liftbench.features.demo.weights import prepare_model
    from liftbench.models.names import PROVIDERS
    from liftbench.runner.execute import Mode
    from liftbench.store import home

    if output:
        check_output(output)
    click.echo(_BEFORE)
    model = prepare_model(home() / "models", say)
    with serve(model) as endpoint:
        path = write_experiment(home() / "demo", endpoint.base_url, questions, secrets.randbits(32))
        experiment = load_experiment(path, {})
        key = {PROVIDERS["openai-compatible"].key_variable: endpoint.api_key}
        experiment = experiment.with_execution(environ={**experiment.execution.environ, **key})
        exit_code = run_and_show(experiment, Mode(), verbose=verbose, output=output)
    click.echo(_AFTER.format(path=path))
    sys.exit(exit_code)
