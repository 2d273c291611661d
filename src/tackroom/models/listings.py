"""Building a `ModelInfo`: a model's price, context window and limits.

They come from the user, the model's provider and the price lists.
"""

import re
from dataclasses import replace

from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.model import Model, ModelInfo, Price, Provider
from tackroom.models.names import base_name, served_name, stated_model, without_stated_model
from tackroom.models.presets import VENDORS, Preset
from tackroom.models.prices import FREE, Listing, look_up, output_cap
from tackroom.models.traits import traits_of
from tackroom.models.wire.formats.fields import unpriced_extra

_UNLISTED = Listing(None, None)

# For a hosted model that no list has yet. Every current model of the family takes this much, at its lower price.
_SAFE_WINDOWS = ((re.compile(r"claude-|gemini-|gpt-([6-9]|[12]\d)"), 200_000),)
_SAFE_WINDOW = 128_000
_SAFE_CAP = 16_384

# OpenAI's large context windows keep this much for the reply, however small a cap is asked for.
_RESERVES_OUTPUT = re.compile(r"gpt-([5-9]|[12]\d)")
_RESERVED_OUTPUT_TOKENS = 128_000
_LARGE_WINDOW = 400_000


def info_at_provider(model: Model, provider: Provider) -> ModelInfo:
    """Return the info of a model at a manifest's provider.

    It has the provider's stated price or none, unless the name says which model it serves.
    """
    stated = replace(
        model,
        context_window=model.context_window or provider.context_window,
        max_output=model.max_output or provider.max_output,
        price=model.price or provider.price,
    )
    if (stated.price and stated.context_window) or not stated_model(model.name):
        return _build_info(stated, _UNLISTED)
    listing = _vendor_listing(model.name)
    own = _vendor_listing(without_stated_model(model.name)).price
    listing = replace(listing, price=_higher_price(listing.price, own))
    return _build_info(stated, listing, hosted=vendor_of(model.name) is not None)


def info_at_preset(model: Model, preset: Preset, *, at_vendor: bool, premium: float) -> ModelInfo:
    """Return the info of a model at a preset provider.

    `premium` is what the provider charges on top of the vendor's price, where its own list does not say.
    """
    if preset.self_hosted:
        return _build_info(model, Listing(FREE, None))
    if model.price and model.context_window:
        return _build_info(model, _UNLISTED)
    stated = stated_model(model.name)
    listed = at_vendor or preset.serves(stated or served_name(model.name))
    listing = _UNLISTED
    if listed and preset.price_list:
        listing = look_up(preset.price_list, stated or served_name(model.name))
    if listing.price is None and (stated or not preset.price_list):
        listing = _vendor_listing(model.name, premium)
    if stated:
        listing = replace(
            listing,
            price=_price_of_deployment(
                model.name, stated=listing.price, preset=preset, at_vendor=at_vendor, premium=premium
            ),
        )
    return _build_info(model, listing, hosted=listed or (stated is not None and vendor_of(model.name) is not None))


def info_with_settings(settings: ModelSettings, info: ModelInfo, *, is_priced: bool) -> ModelInfo:
    """Adjust a hosted model's info for these settings. `is_priced` says that the user has stated its price."""
    info = replace(info, cache_minimum=traits_of(base_name(info.name)).cache_minimum)
    field = unpriced_extra(settings.extra_body)
    if field is None or is_priced or info.price in (None, FREE):
        return info
    # The listed price is not that of a request which asks for a more expensive service.
    return replace(info, price=None, unpriced_field=field)


def vendor_of(name: str) -> Preset | None:
    """Return the preset of the vendor that makes this model, if it is known."""
    return next((preset for pattern, preset in VENDORS.items() if re.match(pattern, base_name(name))), None)


def _vendor_listing(name: str, premium: float = 1.0) -> Listing:
    vendor = vendor_of(name)
    if vendor is None or vendor.price_list is None:
        return _UNLISTED
    return look_up(vendor.price_list, base_name(name), premium)


def _price_of_deployment(
    name: str, stated: Price | None, preset: Preset, at_vendor: bool, premium: float
) -> Price | None:
    """Return the price of a deployment, whose name is `PROVIDER:NAME=MODEL`.

    Whoever picks the name must not be able to pass an expensive model off as a cheap one. So a name at the vendor's own
    server has its own price or none, and an alias that is itself a model's name has the higher of the two.
    """
    served = served_name(name)
    plain_name = without_stated_model(name)
    may_be_alias = not at_vendor or bool(preset.deployments and re.match(preset.deployments, served))
    if may_be_alias and vendor_of(plain_name) is None:
        return stated
    own = _vendor_listing(plain_name, premium).price
    if preset.price_list:
        own = look_up(preset.price_list, served).price or own
    if not may_be_alias:
        return own
    return _higher_price(stated, own)


def _higher_price(stated: Price | None, own: Price | None) -> Price | None:
    if own and stated:
        return max(stated, own, key=lambda price: price.output)
    return stated


def _build_info(model: Model, listing: Listing, *, hosted: bool = False) -> ModelInfo:
    name = base_name(model.name)
    price = model.price or listing.price
    window = model.context_window or listing.context_window
    if window is None and hosted:
        window = next((safe for pattern, safe in _SAFE_WINDOWS if pattern.match(name)), _SAFE_WINDOW)
    cap = output_cap(name, window)
    if hosted and listing == _UNLISTED:
        cap = output_cap(name, window, unknown=_SAFE_CAP)
    limit = None
    # A user who states a context window has chosen how much of it to pay for.
    if window and not model.context_window:
        limit = _input_limit(name, window, price)
    return ModelInfo(model.name, model.max_output or cap, window, price, input_limit=limit)


def _input_limit(name: str, window: int, price: Price | None) -> int | None:
    limits = []
    if price and price.long and price.long_above:
        limits.append(price.long_above)
    if _RESERVES_OUTPUT.match(name) and window >= _LARGE_WINDOW:
        limits.append(window - _RESERVED_OUTPUT_TOKENS)
    return min((limit for limit in limits if limit < window), default=None)
