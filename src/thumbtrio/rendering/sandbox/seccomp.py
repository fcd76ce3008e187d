"""A filter that lets a process compute, read files and use the descriptors that it has.

Every other system call fails, so there is no network, no new process, no signal to another one,
no change to a file, and no way past the memory cap.
"""

import ctypes
import errno
import mmap
import os
import struct
import sys
from collections.abc import Iterator

from thumbtrio.rendering.sandbox.libc import call

# For each processor: its column in the table below, and the kernel's AUDIT_ARCH name for it.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# fmt: off
ALLOWED = {
    "read": (0, 63), "readv": (19, 65), "pread64": (17, 67), "lseek": (8, 62),
    "write": (1, 64), "writev": (20, 66), "close": (3, 57), "fcntl": (72, 25),
    "open": (2, None), "openat": (257, 56), "getdents64": (217, 61), "getcwd": (79, 17),
    "stat": (4, None), "lstat": (6, None), "fstat": (5, 80), "newfstatat": (262, 79),
    "statx": (332, 291), "readlink": (89, None), "readlinkat": (267, 78),
    "access": (21, None), "faccessat": (269, 48),

    "brk": (12, 214), "mmap": (9, 222), "munmap": (11, 215), "mremap": (25, 216),
    "mprotect": (10, 226), "madvise": (28, 233),

    "clone": (56, 220), "futex": (202, 98), "set_robust_list": (273, 99), "rseq": (334, 293),
    "sched_yield": (24, 124), "sched_getaffinity": (204, 123),
    "exit": (60, 93), "exit_group": (231, 94),

    "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139),
    "sigaltstack": (131, 132), "tgkill": (234, 131), "restart_syscall": (219, 128),

    "clock_gettime": (228, 113), "gettimeofday": (96, 169),
    "clock_nanosleep": (230, 115), "nanosleep": (35, 101),
    "getpid": (39, 172), "gettid": (186, 178), "getuid": (102, 174), "geteuid": (107, 175),
    "getgid": (104, 176), "getegid": (108, 177),
    "getrandom": (318, 278), "uname": (63, 160), "sysinfo": (99, 179),
}
# fmt: on
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_CLONE_THREAD, _MAP_GROWSDOWN = 0x10000, 0x100
_SET_SECCOMP, _MODE_FILTER = 22, 2
# Classic BPF, and where it finds things in `struct seccomp_data`.
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
# Told that a call does not exist, the C library tries its older form, such as clone for clone3.
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOSYS
# Arguments, each with a mask and the value that it must have under it.
_Rule = list[tuple[int, int, int]]


def allow_only_computing() -> None:
    machine = _MACHINES.get(os.uname().machine)
    if not machine or sys.maxsize < 2**32:
        return
    program = b"".join(_program(*machine))
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    try:
        call("prctl", _SET_SECCOMP, _MODE_FILTER, header, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # As under an emulator, which has no filters.
            raise


def _program(column: int, architecture: int) -> Iterator[bytes]:
    # Calls that are allowed only if one of their rules holds.
    rules: dict[str, list[_Rule]] = {
        "open": [[(1, _WRITING, 0)]],
        "openat": [[(2, _WRITING, 0)]],
        # Up to F_GETFL. The later commands can send signals and hold locks.
        "fcntl": [[(1, ~3, 0)]],
        "mmap": [
            [(3, mmap.MAP_SHARED | _MAP_GROWSDOWN, 0)],  # The cap counts neither kind.
            # A file may be shared for reading, which is how resvg loads a font.
            [(3, mmap.MAP_ANONYMOUS | _MAP_GROWSDOWN, 0), (2, ~0, mmap.PROT_READ)],
        ],
        "clone": [[(0, _CLONE_THREAD, _CLONE_THREAD)]],
        "tgkill": [[(0, ~0, os.getpid())]],
    }
    yield _instruction(_LOAD, _ARCHITECTURE)
    yield _instruction(_JUMP_IF_EQUAL, architecture, skip_if_true=1)
    yield _instruction(_RETURN, _REFUSE)
    yield _instruction(_LOAD, _NUMBER)
    for name, numbers in ALLOWED.items():
        if (number := numbers[column]) is not None:
            verdict = list(_verdict(rules.get(name, [[]])))
            yield _instruction(_JUMP_IF_EQUAL, number, skip_if_false=len(verdict))
            yield from verdict
    yield _instruction(_RETURN, _REFUSE)


def _verdict(rules: list[_Rule]) -> Iterator[bytes]:
    for rule in rules:
        for number, (argument, mask, value) in enumerate(rule, 1):
            yield _instruction(_LOAD, _ARGUMENTS + 8 * argument)
            yield _instruction(_AND, mask & 0xFFFFFFFF)
            yield _instruction(_JUMP_IF_EQUAL, value, skip_if_false=3 * (len(rule) - number) + 1)
        yield _instruction(_RETURN, _ALLOW)
    if all(rules):
        yield _instruction(_RETURN, _REFUSE)


def _instruction(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, operand)
