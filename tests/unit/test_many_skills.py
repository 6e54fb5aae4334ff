"""The search that looks for all of an arm's skills in a request at once."""

import random
from pathlib import Path

from liftbench.agents.guidance import catalogue
from liftbench.core.guidance import Guidance, GuidanceReader, Skill
from liftbench.core.journal import Journal
from liftbench.core.text_search import TextSearch
from liftbench.runner.guidance_proof import GuidanceProof


def test_the_search_finds_what_a_plain_one_does():
    dice = random.Random(0)
    for _ in range(50):
        text = "".join(dice.choices("ab ", k=80))
        starts = dice.choices(range(80), k=20)
        wanted = {text[at : at + dice.randint(1, 30)] + dice.choice(["", "a"]) for at in starts}
        places = {(each, at) for each in wanted for at in range(80) if text.startswith(each, at)}
        assert set(TextSearch(wanted).places_in(text)) == places


def test_all_arms_get_guidance_as_it_was_first_read(tmp_path):
    files = [tmp_path / "SKILL.md", tmp_path / "AGENTS.md"]
    options, reader = {"skills": files[:1], "instructions": files[1:]}, GuidanceReader()
    for text in ("Before.", "After."):
        for file in files:
            file.write_text(text)
        guidance = reader.read(options)
        assert (guidance.skills[0].body.strip(), guidance.instructions_text) == ("Before.",) * 2


def test_among_skills_that_are_nearly_alike_only_the_loaded_one_counts():
    shared = [f"House rule {n} holds for every skill." for n in range(20)]
    skills = [
        Skill(
            f"s{n}",
            f"For topic {n}.",
            "\n".join([*shared, f"Only topic {n} has this."]),
            Path(f"s{n}"),
        )
        for n in range(200)
    ]
    proof = GuidanceProof(Guidance(tuple(skills)), {}, journal := Journal(), "Hello")
    proof.see([*catalogue(skills[2:]), "- s1", skills[17].body])

    assert [name for name, use in journal.skills.items() if not use.offered] == ["s0"]
    assert [name for name, use in journal.skills.items() if use.loaded] == ["s17"]
