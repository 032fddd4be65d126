"""What a response costs, by the price list that is bundled with genai-prices."""

import attrs


@attrs.frozen
class ModelName:
    provider: str | None
    model: str

    @classmethod
    def parse(cls, name: str) -> "ModelName":
        provider, _, model = name.partition(":") if ":" in name else ("", "", name)
        return cls(provider.removesuffix("-chat").removesuffix("-responses") or None, model)


def cost(
    name: ModelName,
    input_tokens: int,
    output_tokens: int,
    cache_read: int = 0,
    cache_write: int = 0,
) -> float | None:
    """In US dollars, or None if there is no known price. The first call takes a while."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=max(input_tokens, cache_read + cache_write),
        output_tokens=output_tokens,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
    try:
        price = genai_prices.calc_price(usage, name.model, provider_id=name.provider)
    except (LookupError, ValueError):
        return None
    return float(price.total_price)
