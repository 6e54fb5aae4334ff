"""Writes the demo's experiments as the ordinary files that a user would write."""

import json
import operator
import random
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from liftbench.core.errors import UsageError, describe
from liftbench.core.yaml_values import yaml_value
from liftbench.features.demo.weights import MODEL

MAX_QUESTIONS = 10_000
OPERATORS = {"*": operator.mul, "x": operator.mul, "+": operator.add, "-": operator.sub}
# The questions take these in turn. People do write x, which the calculator refuses.
SIGNS = "*+*x*-*x"
IMPROVING_QUESTIONS = 8
"""With two arms beside the control, it takes seven wins to show a gain."""

BENCHMARK = """\
name: {name}
dataset: {name}.jsonl
evaluation_type: numeric  # Grades the number after 'answer is', else the last number.
"""

# No question can repeat an example, because a question's second number has two digits.
EXPERIMENT = """\
# {question}
benchmark: {name}.yaml

# The demo serves this model only while it runs. The key is in OPENAI_COMPATIBLE_API_KEY.
model: openai-compatible/{model}
base_url: {base_url}
prices:
  {model}: {{input: 0, output: 0}}
max_concurrent: 2
max_iterations: 3

options:
  temperature: 0
  max_tokens: 64
  # A model this small calls a tool only after seeing it done. Both arms get these as earlier
  # turns; the tool calls are shown only to the arm that has the tool. No call is forced.
  examples:
    - user: What is 312 * 7?
      tool_calls:
        - {{tool: calculate, arguments: {{expression: 312 * 7}}, result: "2184"}}
      assistant: "2184"
    - user: What is 958 - 673?
      tool_calls:
        - {{tool: calculate, arguments: {{expression: 958 - 673}}, result: "285"}}
      assistant: "285"

{arms}"""

WITH_AND_WITHOUT = """\
# The arms differ in one thing: the server.
arms:
  baseline: {{}}
  calculator:
    mcp_servers:
      calculator:
        command: {python}
        args: [calculator.py]
        shared: true  # It keeps no state, so one process can serve every trial.
"""

TWO_REMEDIES = """\
arms:
  calculator:
    mcp_servers:
      calculator: {{command: {python}, args: [calculator.py], shared: true}}
  reworded:
    mcp_servers:
      calculator: {{command: {python}, args: [calculator.py], shared: true}}
    options:
      tool_descriptions:
        calculate: Work out an arithmetic expression. Write * in place of x.
  accepts-x:
    mcp_servers:
      calculator: {{command: {python}, args: [calculator.py, --accept-x], shared: true}}
"""


@dataclass(frozen=True)
class Written:
    """The paths of the demo's files, once they are written."""

    first: Path
    """The experiment with and without the calculator."""
    improving: Path
    """The experiment on two remedies for the refused x, with questions of its own."""
    questions: Path


def check_size(questions: int) -> None:
    if not 1 <= questions <= MAX_QUESTIONS:
        raise UsageError(f"The demo asks from 1 to {MAX_QUESTIONS} questions, not {questions}.")


def write_experiments(folder: Path, base_url: str, questions: int, seed: int) -> Written:
    """Writes the demo's experiments, questions and server. `seed` fixes the questions."""
    signs = [*islice(cycle(SIGNS), questions), *"x" * IMPROVING_QUESTIONS]
    rows = [
        json.dumps({"question": question, "answer": str(answer)}) + "\n"
        for question, answer in _draw(signs, seed).items()
    ]
    # A JSON string is also a YAML string, whatever characters the path holds.
    python = yaml_value(sys.executable.replace("${", "$${"))

    def experiment(question: str, name: str, arms: str) -> str:
        arms = arms.format(python=python)
        return EXPERIMENT.format(
            question=question, name=name, model=MODEL, base_url=base_url, arms=arms
        )

    files = {
        "arithmetic.jsonl": "".join(rows[:questions]),
        "arithmetic.yaml": BENCHMARK.format(name="arithmetic"),
        "liftbench.yaml": experiment(
            "Does a calculator help a very small model?", "arithmetic", WITH_AND_WITHOUT
        ),
        "products.jsonl": "".join(rows[questions:]),
        "products.yaml": BENCHMARK.format(name="products"),
        "improve.yaml": experiment(
            "What gets 'What is 312 x 70?' answered?", "products", TWO_REMEDIES
        ),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(__file__).with_name("calculator.py"), folder / "calculator.py")
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Could not write the demo to {folder}: {describe(error)}") from error
    return Written(folder / "liftbench.yaml", folder / "improve.yaml", folder / "arithmetic.jsonl")


def _draw(signs: Sequence[str], seed: int) -> dict[str, int]:
    """A different arithmetic question for each operator in `signs`, with its answer."""
    rng = random.Random(seed)
    answers: dict[str, int] = {}
    while len(answers) < len(signs):
        sign = signs[len(answers)]
        left = rng.randint(100, 999)
        right = rng.randint(11, 99)
        answers[f"What is {left} {sign} {right}?"] = OPERATORS[sign](left, right)
    return answers
