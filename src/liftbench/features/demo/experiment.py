"""Writes the demo's experiment as the ordinary files that a user would write."""

import json
import operator
import random
import shutil
import sys
from pathlib import Path

from liftbench.core.errors import UsageError, describe
from liftbench.features.demo.weights import MODEL

MAX_QUESTIONS = 10_000
OPERATORS = {"*": operator.mul, "+": operator.add, "-": operator.sub}

BENCHMARK = """\
name: arithmetic
dataset: questions.jsonl
evaluation_type: numeric  # Grades the number after 'answer is', else the last number.
"""

# No question can repeat an example, because a question's second number has two digits.
EXPERIMENT = """\
# Does a calculator help a very small model with arithmetic?
benchmark: arithmetic.yaml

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


def write_experiment(folder: Path, base_url: str, questions: int, seed: int) -> Path:
    """Fill `folder` and return the path of its liftbench.yaml. A seed fixes the questions."""
    if not 1 <= questions <= MAX_QUESTIONS:
        raise UsageError(f"The demo asks from 1 to {MAX_QUESTIONS} questions, not {questions}.")
    rows = [
        json.dumps({"question": question, "answer": str(answer)}) + "\n"
        for question, answer in _draw(questions, seed).items()
    ]
    # A JSON string is also a YAML string, whatever characters the path holds.
    python = json.dumps(sys.executable, ensure_ascii=False)
    files = {
        "questions.jsonl": "".join(rows),
        "arithmetic.yaml": BENCHMARK,
        "liftbench.yaml": EXPERIMENT.format(model=MODEL, base_url=base_url, python=python),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(__file__).with_name("calculator.py"), folder / "calculator.py")
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Could not write the demo to {folder}: {describe(error)}") from error
    return folder / "liftbench.yaml"


def _draw(count: int, seed: int) -> dict[str, int]:
    rng = random.Random(seed)
    answers: dict[str, int] = {}
    while len(answers) < count:
        sign = rng.choice(list(OPERATORS))
        left = rng.randint(100, 999)
        right = rng.randint(11, 99)
        answers[f"What is {left} {sign} {right}?"] = OPERATORS[sign](left, right)
    return answers
