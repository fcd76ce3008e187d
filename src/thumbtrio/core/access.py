"""Who may read a file, and where it stands: what can change while its bytes do not."""

from collections.abc import Callable, Collection

import attrs


@attrs.frozen
class Permission:
    """One right, such as reading, to one file or folder: which classes of user surely have it."""

    uid: int
    gid: int
    owner: bool
    group: bool
    others: bool


@attrs.frozen
class Audience:
    """The users who have every one of some permissions. With none, that is everyone."""

    permissions: tuple[Permission, ...] = ()

    def __and__(self, other: "Audience") -> "Audience":
        if not other.permissions:
            return self
        return Audience(tuple(dict.fromkeys(self.permissions + other.permissions)))

    @property
    def is_everyone(self) -> bool:
        return not self.permissions

    def execute_bits(self, gid: int) -> int:
        """Those of 0o011 that a file of this group can have and admit nobody else."""
        if any(needed.gid != gid for needed in self.permissions):
            return 0
        group = all(needed.group for needed in self.permissions)
        others = all(needed.others for needed in self.permissions)
        return 0o010 * group | 0o001 * others

    def read_bits(self, gid: int) -> int:
        """The same, of 0o044."""
        return self.execute_bits(gid) << 2

    def best_group(self) -> int | None:
        """The group with which a file can admit more than its owner, if that takes a group."""
        return next((p.gid for p in self.permissions if self.execute_bits(p.gid)), None)

    def best_owner(self, groups_of: Callable[[int], Collection[int]]) -> int:
        """The owner nearest to the file who is surely in the audience. Root is the last resort."""

        def has(uid: int, needed: Permission) -> bool:
            if uid == needed.uid:
                return needed.owner
            return needed.group and needed.gid in groups_of(uid)

        owners = (permission.uid for permission in reversed(self.permissions) if permission.uid)
        return next((uid for uid in owners if all(has(uid, p) for p in self.permissions)), 0)


EVERYONE = Audience()


@attrs.frozen
class FolderAccess:
    """Who can get into a folder from SOURCE, and who of those can see the names in it."""

    enter: Audience = EVERYONE
    list: Audience = EVERYONE


@attrs.frozen
class Access:
    """Who may read a source, given every folder from SOURCE down to it. SOURCE comes first."""

    read: Audience = EVERYONE
    folders: tuple[FolderAccess, ...] = ()


OWNER_ONLY = Access(Audience((Permission(0, 0, owner=True, group=False, others=False),)))


@attrs.frozen
class Origin:
    """A listing need give only `key`, which changes whenever the other two do.

    The exception is a file's own ACL, a change to which shows in the file's identity.
    `folders` names the directories above the file, for `Storage.confirm_absent`.
    """

    key: str = ""
    access: Access | None = None
    folders: str = ""


NO_ORIGIN = Origin()
