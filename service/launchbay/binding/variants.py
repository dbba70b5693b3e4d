"""Applies a tuning variant to its request."""

from typing import Any, TypeVar

from launchbay.binding.calls import REPLACED_BY_ENTRY
from launchbay.protocol.code import CODE_FIELDS
from launchbay.protocol.model import Model
from launchbay.protocol.values import BaseValue, ZeroArray

M = TypeVar("M", bound=Model)
_ALTERNATIVES = (frozenset(CODE_FIELDS), frozenset(("grid", "threads")), frozenset(("kernel", "entry")))


def _merge(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    if isinstance(base, BaseValue) and isinstance(override, BaseValue):
        amends = isinstance(override, ZeroArray) and override.model_fields_set <= type(base).model_fields.keys()
        return _combine(type(base) if amends else type(override), base, override)
    if isinstance(base, Model) and isinstance(override, Model):
        return apply_variant(base, override)
    return override


def _combine(kind: type[M], base: Model, override: Model) -> M:
    given = override.model_fields_set
    replaced = {name for alternatives in _ALTERNATIVES if given & alternatives for name in alternatives}
    if "entry" in given:
        replaced.update(REPLACED_BY_ENTRY)
    kept = {name: getattr(base, name) for name in (base.model_fields_set & kind.model_fields.keys()) - replaced}
    update = {name: _merge(getattr(base, name, None), getattr(override, name)) for name in given}
    return kind.model_construct(**kept | update)


def apply_variant(base: M, override: Model) -> M:
    """Objects merge by key, and a field replaces its alternatives. What is not overridden stays the same object."""
    return _combine(type(base), base, override)
