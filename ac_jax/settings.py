"""The base of every config object: a frozen, validated dataclass whose floats are pytree leaves."""

import dataclasses
import functools
import typing
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import pydantic

from ac_jax.errors import ConfigError, spelled, unknown


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


_NUMBER = pydantic.BeforeValidator(_not_a_flag)
Count = Annotated[int, pydantic.Field(ge=1), _NUMBER]
Whole = Annotated[int, pydantic.Field(ge=0), _NUMBER]
Real = Annotated[float, pydantic.Field(allow_inf_nan=False), _NUMBER]
Fraction = Annotated[float, pydantic.Field(ge=0, le=1, allow_inf_nan=False), _NUMBER]
NonNegative = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False), _NUMBER]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False), _NUMBER]
Widths = Annotated[tuple[Count, ...], pydantic.BeforeValidator(lambda x: (x,) if isinstance(x, int) else x)]
Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(lambda x: (x,) if isinstance(x, str) else x)]


def validated(name: str, annotation: Any, value: Any) -> Any:
    """`value` as the annotated type (1e6 as an int, 1 as a float), or a one-line `ConfigError`."""
    if annotation is Any or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        if value.ndim > 0 and "tuple" not in str(annotation):  # one value for each run of a vmap
            checked = [validated(name, annotation, item) for item in value.ravel().tolist()]
            if not all(isinstance(item, float) for item in checked):
                raise ConfigError(f"{name} takes one value; only floats can be stacked")
            return np.asarray(value, np.float32)
        value = value.tolist()
    try:
        return _adapter(annotation).validate_python(spelled(value, _choices(annotation)))
    except pydantic.ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{name}={value!r}: {reason[0].lower()}{reason[1:]}") from None


def _choices(annotation: Any) -> Iterator[str]:
    """The strings that an annotation's `Literal`s allow."""
    for argument in typing.get_args(annotation):
        yield from [argument] if isinstance(argument, str) else _choices(argument)


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(annotation)


class _Layout(NamedTuple):
    """One field's structure, with its static entries, and None where it has a leaf."""

    name: str
    structure: Any
    static: tuple[Any, ...]


@typing.dataclass_transform(frozen_default=True)
class Settings:
    """Subclasses become frozen dataclasses, checked against their annotations when built.

    Floats and arrays are pytree leaves, so changing one never recompiles and any can be swept.
    Ints, strings, flags and other objects are static.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    opaque: ClassVar[tuple[str, ...]] = ()  # fields that stay static even if they are pytrees
    keywords_only: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=cls.keywords_only)(cls)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)

    def __new__(cls, *args: Any, **fields: Any) -> Self:
        for name in fields.keys() - cls.field_types().keys():
            raise unknown(f"{cls.__name__} field", name, cls.field_types())
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in self.field_types().items():
            vars(self)[name] = validated(name, annotation, getattr(self, name))
        self.check()
        vars(self)["_layouts"] = tuple(self._lay_out())

    def check(self) -> None:
        """Raise `ConfigError` if the fields, each valid alone, cannot work together."""

    def replace(self, **fields: Any) -> Self:
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **fields)

    def filled(self, **fields: Any) -> Self:
        """A copy with these values for the fields that are left open, as None."""
        fields = {name: value for name, value in fields.items() if getattr(self, name) is None}
        return self.replace(**fields) if fields else self

    def changes(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = (
            (field.name, getattr(self, field.name), field.default) for field in dataclasses.fields(self)
        )
        return {name: value for name, value, default in values if (value == default) is not True}

    def __getstate__(self) -> dict[str, Any]:
        """For copies and pickles, without what a subclass has cached."""
        return {name: vars(self)[name] for name in (*self.field_types(), "_layouts")}

    @classmethod
    @functools.cache
    def field_types(cls) -> dict[str, Any]:
        """Each field's annotation, by name."""
        annotations = typing.get_type_hints(cls, include_extras=True)
        return {field.name: annotations[field.name] for field in dataclasses.fields(cls)}

    def _lay_out(self) -> Iterator[_Layout]:
        for name in self.field_types():
            value = getattr(self, name)
            if name in self.opaque and value is not None:
                yield _Layout(name, jax.tree.structure(0), (value,))
                continue
            entries, structure = jax.tree.flatten(value, lambda entry: isinstance(entry, Settings))
            leaf_types = (float, np.floating, np.ndarray, jax.Array, Settings)
            yield _Layout(name, structure, tuple(None if isinstance(x, leaf_types) else x for x in entries))

    def _flatten(self) -> tuple[list[Any], Any]:
        children, layouts = [], vars(self)["_layouts"]
        for name, structure, static in layouts:
            for index, entry in enumerate(structure.flatten_up_to(getattr(self, name))):
                if static[index] is None:
                    label = name if len(static) == 1 else f"{name}.{index}"
                    children.append((jax.tree_util.GetAttrKey(label), entry))
        # The class is in the static data so that two with equal fields never share a jit cache entry.
        return children, (type(self), layouts)

    @classmethod
    def _unflatten(cls, static_data: Any, children: Any) -> Self:
        self, leaves = object.__new__(cls), iter(children)  # JAX passes placeholders: no validation
        vars(self)["_layouts"] = static_data[1]
        for name, structure, static in static_data[1]:
            vars(self)[name] = structure.unflatten([next(leaves) if x is None else x for x in static])
        return self
