"""What a response costs, by the price list that is bundled with genai-prices."""

import attrs

from kedi_actors.transcript import Tokens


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
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.cache_write_1h,
    )
    # Anthropic calls its fast tier a speed. A tier that isn't listed has the standard price.
    tier = dict.fromkeys(("service_tier", "speed"), (tokens.service_tier or "default").lower())
    try:
        price = genai_prices.calc_price(
            usage, name.model, provider_id=name.provider, price_context=tier
        )
    except (LookupError, ValueError):
        return None
    return float(price.total_price)


def context_window(name: ModelName) -> int | None:
    """In tokens, if the list has it."""
    import genai_prices

    try:
        price = genai_prices.calc_price(genai_prices.Usage(), name.model, provider_id=name.provider)
    except (LookupError, ValueError):
        return None
    return price.model.context_window
