"""A line of a cart or an order."""

from typing import Annotated

from msgspec import Meta, Struct


class Item(Struct, frozen=True, forbid_unknown_fields=True):
    product_id: Annotated[int, Meta(ge=1, le=999_999_999)]
    quantity: Annotated[int, Meta(ge=1, le=1000)]
