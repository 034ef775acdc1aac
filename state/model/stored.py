"""The base of everything that is stored."""

from msgspec import Struct


class Stored(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The field names and defaults of this class's subclasses are the stored format, as its page in the manual says.

    An unknown field is an error, because a rewrite would drop it.
    """
