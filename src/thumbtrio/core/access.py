"""Who may read a file, and where it stands: what can change while its bytes do not."""

import attrs


@attrs.frozen
class Access:
    """Who may read a source, given every folder from SOURCE down to it."""


@attrs.frozen
class Origin:
    """A listing need give only `key`, which changes whenever the other two do.

    `folders` names the directories above the file, for `Storage.confirm_absent`.
    """

    key: str = ""
    access: Access | None = None
    folders: str = ""


NO_ORIGIN = Origin()
