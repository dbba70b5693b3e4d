"""Applies a tuning variant to its request."""

from typing import Any, TypeVar

from launchbay.protocol.requests import CODE_FIELDS, CONTENTS, Model, Value

M = TypeVar("M", bound=Model)
_ALTERNATIVES = (frozenset(CODE_FIELDS), frozenset(("grid", "threads")))


def _merge(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge(base.get(key), value) for key, value in override.items()}
    if isinstance(base, Model) and isinstance(override, Model):
        return apply_variant(base, override)
    return override


def apply_variant(base: M, override: Model) -> M:
    """Objects merge by key, and a field replaces its alternatives. What is not overridden stays the same object."""
    given = override.model_fields_set
    update = {name: _merge(getattr(base, name), getattr(override, name)) for name in given}
    dropped: set[str] = set()
    for alternatives in (CONTENTS,) if isinstance(base, Value) else _ALTERNATIVES:
        if given & alternatives:
            dropped |= alternatives - given
    if "array" in dropped:
        dropped.add("offset")
    kept = {name: getattr(base, name) for name in base.model_fields_set - dropped}
    return type(base).model_construct(**kept | update)
