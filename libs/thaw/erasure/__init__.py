"""`thaw forget`: removing users from every file of an output folder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Erasure:
    """What `forget` found. None of the ids is left in any file that thaw keeps in the folder.

    Attributes:
        found: The ids that had a row in any table, as they were given.
        not_found: The other ids.
        other_files: What else is in the folder, such as your exports. It is left as it is.
    """

    found: tuple[str, ...]
    not_found: tuple[str, ...]
    other_files: tuple[str, ...]
