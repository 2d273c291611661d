"""What is known of a model: its price, its window and its limits, from the user, its provider and the price lists."""

import re
from dataclasses import replace

from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.model import Model, ModelInfo, Price, Provider
from tackroom.models.names import base_name, served_name, stated_model, without_stated_model
from tackroom.models.presets import MAKERS, Preset
from tackroom.models.prices import FREE, Listing, look_up, output_cap
from tackroom.models.traits import traits_of
from tackroom.models.wire.formats.fields import unpriced_extra

_UNLISTED = Listing(None, None)

# For a hosted model that no list has yet. Every current model of the family takes this much, at its lower price.
_SAFE_WINDOWS = ((re.compile(r"claude-|gemini-|gpt-([6-9]|[12]\d)"), 200_000),)
_SAFE_WINDOW = 128_000
_SAFE_CAP = 16_384

# OpenAI's large windows keep this much for the reply, however small a cap is asked for.
_KEEPS_ROOM = re.compile(r"gpt-([5-9]|[12]\d)")
_ROOM_KEPT = 128_000
_LARGE_WINDOW = 400_000


def info_at_provider(model: Model, provider: Provider) -> ModelInfo:
    """A manifest's provider has its stated price or none, unless the name says which model it serves."""
    stated = replace(
        model,
        context_window=model.context_window or provider.context_window,
        max_output=model.max_output or provider.max_output,
        price=model.price or provider.price,
    )
    if (stated.price and stated.context_window) or not stated_model(model.name):
        return _info(stated, _UNLISTED)
    listing = _at_maker(model.name)
    own = _at_maker(without_stated_model(model.name)).price
    listing = replace(listing, price=_higher(listing.price, own))
    return _info(stated, listing, hosted=maker_of(model.name) is not None)


def info_at_preset(model: Model, preset: Preset, *, at_vendor: bool, premium: float) -> ModelInfo:
    """`premium` is what the provider charges on top of the maker's price, where its own list does not say."""
    if preset.self_hosted:
        return _info(model, Listing(FREE, None))
    if model.price and model.context_window:
        return _info(model, _UNLISTED)
    stated = stated_model(model.name)
    listed = at_vendor or preset.serves(stated or served_name(model.name))
    listing = _UNLISTED
    if listed and preset.price_list:
        listing = look_up(preset.price_list, stated or served_name(model.name))
    if listing.price is None and (stated or not preset.price_list):
        listing = _at_maker(model.name, premium)
    if stated:
        listing = replace(listing, price=_price_of_deployment(model.name, listing.price, preset, at_vendor, premium))
    return _info(model, listing, hosted=listed or (stated is not None and maker_of(model.name) is not None))


def info_with_settings(settings: ModelSettings, info: ModelInfo, *, is_priced: bool) -> ModelInfo:
    """What holds for a hosted model with these settings. `is_priced`: the user has stated its price."""
    info = replace(info, cache_minimum=traits_of(base_name(info.name)).cache_minimum)
    field = unpriced_extra(settings.extra_body)
    if field is None or is_priced or info.price in (None, FREE):
        return info
    # The listed price is not that of a request which asks for a dearer service.
    return replace(info, price=None, unpriced_field=field)


def maker_of(name: str) -> Preset | None:
    return next((preset for pattern, preset in MAKERS.items() if re.match(pattern, base_name(name))), None)


def _at_maker(name: str, premium: float = 1.0) -> Listing:
    maker = maker_of(name)
    if maker is None or maker.price_list is None:
        return _UNLISTED
    return look_up(maker.price_list, base_name(name), premium)


def _price_of_deployment(
    name: str, stated: Price | None, preset: Preset, at_vendor: bool, premium: float
) -> Price | None:
    """Whoever picks the name must not be able to pass a dear model off as a cheap one.

    So a name at the vendor's own server has its own price or none, and an alias that is itself a model's name has the
    higher of the two.
    """
    served = served_name(name)
    alone = without_stated_model(name)
    may_be_alias = not at_vendor or bool(preset.deployments and re.match(preset.deployments, served))
    if may_be_alias and maker_of(alone) is None:
        return stated
    own = _at_maker(alone, premium).price
    if preset.price_list:
        own = look_up(preset.price_list, served).price or own
    if not may_be_alias:
        return own
    return _higher(stated, own)


def _higher(stated: Price | None, own: Price | None) -> Price | None:
    if own and stated:
        return max(stated, own, key=lambda price: price.output)
    return stated


def _info(model: Model, listing: Listing, *, hosted: bool = False) -> ModelInfo:
    name = base_name(model.name)
    price = model.price or listing.price
    window = model.context_window or listing.context_window
    if window is None and hosted:
        window = next((safe for pattern, safe in _SAFE_WINDOWS if pattern.match(name)), _SAFE_WINDOW)
    cap = output_cap(name, window)
    if hosted and listing == _UNLISTED:
        cap = output_cap(name, window, unknown=_SAFE_CAP)
    limit = None
    # A user who states a window has chosen how much of it to pay for.
    if window and not model.context_window:
        limit = _input_limit(name, window, price)
    return ModelInfo(model.name, model.max_output or cap, window, price, input_limit=limit)


def _input_limit(name: str, window: int, price: Price | None) -> int | None:
    limits = []
    if price and price.long and price.long_above:
        limits.append(price.long_above)
    if _KEEPS_ROOM.match(name) and window >= _LARGE_WINDOW:
        limits.append(window - _ROOM_KEPT)
    return min((limit for limit in limits if limit < window), default=None)
