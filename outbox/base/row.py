"""The base of the models that every turn passes through."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.db import models
from django.db.models.base import ModelState


class Row(models.Model):
    class Meta:
        abstract = True

    def __init__(self, *args: Any, **fields: Any) -> None:
        """Given only columns, it makes the same row as Django's constructor, in a tenth of the time."""
        constants, makers = _defaults(type(self))
        values = constants | fields
        if args or len(values) != len(constants):
            super().__init__(*args, **fields)
            return
        for name, make in makers:
            if name not in fields:
                values[name] = make()
        self.__dict__ = values
        self._state = ModelState()


@cache
def _defaults(model: type[Row]) -> tuple[dict[str, Any], tuple[tuple[str, Callable[[], Any]], ...]]:
    """A value for every column, and the functions that make those which no two rows may share."""
    fields = model._meta.concrete_fields
    makers = tuple((one.attname, one.default) for one in fields if one.has_default() and callable(one.default))
    return {field.attname: field.get_default() for field in fields}, makers
