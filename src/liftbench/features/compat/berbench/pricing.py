"""pricing.yaml: the user's rates and then the project's, over the price list."""

from collections.abc import Iterable

from liftbench.config import document
from liftbench.config.validation import validate
from liftbench.core.arm import Model, Price
from liftbench.features.compat.berbench.schema import PricingFile, Rates
from liftbench.features.repository.project import Project

_SHORT_PROMPT = 1000


def read_prices(project: Project, models: Iterable[Model]) -> dict[str, Price | None]:
    written: dict[str, dict[str, float]] = {}
    for path in (project.user_folder / "pricing.yaml", project.folder / "pricing.yaml"):
        if path.is_file():
            file = validate(PricingFile, document.read_file(path), str(path))
            for name, rates in file.models.items():
                written.setdefault(name, {}).update(rates.model_dump(exclude_none=True))
    return {str(m): _price(m, written[m.name]) for m in set(models) if m.name in written}


def _price(model: Model, written: dict[str, float]) -> Price | None:
    if not any(written.values()):  # Zeros are BERBench's way to withdraw a price.
        return None
    rates = written if len(written) == len(Rates.model_fields) else _listed(model) | written
    if not {"input", "output", "cache_read"} <= set(rates):
        return None
    return Price(
        **{"cache_write": rates["input"], **rates}
    )  # The first generation has no such rate.


def _listed(model: Model) -> dict[str, float]:
    from genai_prices import Usage

    from liftbench.models.prices import listed_price

    usages = {
        "input": Usage(input_tokens=_SHORT_PROMPT),
        "output": Usage(output_tokens=_SHORT_PROMPT),
        "cache_read": Usage(input_tokens=_SHORT_PROMPT, cache_read_tokens=_SHORT_PROMPT),
        "cache_write": Usage(input_tokens=_SHORT_PROMPT, cache_write_tokens=_SHORT_PROMPT),
    }
    return {
        kind: float(price.total_price * 10**6 / _SHORT_PROMPT)
        for kind, usage in usages.items()
        if (price := listed_price(model, usage))
    }
