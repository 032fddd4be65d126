"""What a response costs, by the price list that is bundled with genai-prices."""

import functools
import math
import operator
import time
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import attrs

from kedi_actors.transcript import Tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


@attrs.frozen
class ModelName:
    provider: str | None
    model: str

    @classmethod
    def parse(cls, name: str) -> "ModelName":
        provider, _, model = name.partition(":") if ":" in name else ("", "", name)
        return cls(provider.removesuffix("-chat").removesuffix("-responses") or None, model)


def is_known(name: ModelName) -> bool:
    return cost(name, Tokens(1, 1)) is not None


def cost(name: ModelName, tokens: Tokens) -> float | None:
    """In US dollars, or None if there is no known price. The first call takes a while."""
    cached = tokens.cache_read + tokens.cache_write
    long = min(tokens.cache_write_1h, tokens.cache_write)
    counts = max(tokens.input - cached, 0), tokens.cache_read, tokens.cache_write - long, long
    tier = (tokens.service_tier or "default").lower()
    rates = _rates(name, tier, int(time.time()) // 60)
    if rates is None:
        return None
    if sum(counts) > rates.up_to:
        return float(_quote(name, tier, *counts, tokens.output).total_price)
    return float(sum(map(operator.mul, rates.each, (*counts, tokens.output)), rates.request))


class _Rates(NamedTuple):
    request: Decimal
    each: list[Decimal]
    up_to: float
    """The most input that they hold for."""


@functools.lru_cache(maxsize=256)
def _rates(name: ModelName, tier: str, minute: int) -> _Rates | None:
    """A quote takes a tenth of a whole step, so one is asked for each kind of token and minute.

    Some prices change with the date, or the time of day.
    """
    from genai_prices.types import TieredPrices

    try:
        empty = _quote(name, tier, 0, 0, 0, 0, 0)
        ones = [_quote(name, tier, *(int(i == kind) for i in range(5))) for kind in range(5)]
    except (LookupError, ValueError):
        return None
    tiered = [each for each in vars(empty.model_price).values() if isinstance(each, TieredPrices)]
    up_to = min((step.start for each in tiered for step in each.tiers), default=math.inf)
    return _Rates(empty.total_price, [one.total_price - empty.total_price for one in ones], up_to)


def _quote(name: ModelName, tier: str, *counts: int) -> "PriceCalculation":
    """The counts are of fresh input, reads from the cache, brief and long writes, and output."""
    import genai_prices

    fresh, read, brief, long, output = counts
    usage = genai_prices.Usage(
        input_tokens=fresh + read + brief + long,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=brief + long,
        cache_write_1h_tokens=long,
    )
    # Anthropic calls its fast tier a speed. A tier that isn't listed has the standard price.
    context = dict.fromkeys(("service_tier", "speed"), tier)
    return genai_prices.calc_price(
        usage, name.model, provider_id=name.provider, price_context=context
    )


def context_window(name: ModelName) -> int | None:
    """In tokens, if the list has it."""
    import genai_prices

    try:
        price = genai_prices.calc_price(genai_prices.Usage(), name.model, provider_id=name.provider)
    except (LookupError, ValueError):
        return None
    return price.model.context_window
