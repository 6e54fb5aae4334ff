"""A row of WebArena's config_files."""

from typing import Literal

from pydantic import BaseModel, Field


class Wanted(BaseModel, extra="forbid"):
    exact_match: str | None = None
    must_include: tuple[str, ...] = ()


class Answers(Wanted):
    fuzzy_match: Literal["N/A"] | tuple[str, ...] = ()


class Target(BaseModel):
    url: str
    locator: str
    prep_actions: tuple[str, ...] = ()
    required_contents: Wanted


class Evaluation(BaseModel):
    eval_types: list[Literal["string_match", "url_match", "program_html"]] = Field(min_length=1)
    reference_answers: Answers | None = None
    string_note: str = ""
    reference_url: str | None = None
    url_note: Literal["GOLD in PRED"] = "GOLD in PRED"
    program_html: list[Target] | None = None


class Config(BaseModel):
    task_id: int | str
    intent: str = Field(min_length=1)
    sites: list[str]
    start_url: str = Field(min_length=1)
    storage_state: str | None = None
    geolocation: None = None
    eval: Evaluation
