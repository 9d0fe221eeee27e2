"""Runs a command for which some system calls do not exist: without_calls.py NAME,NAME COMMAND..."""

import ctypes
import errno
import os
import sys

ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000

seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
for name in sys.argv[1].split(","):
    call = seccomp.seccomp_syscall_resolve_name(name.encode())
    assert seccomp.seccomp_rule_add(rules, FAIL_WITH | errno.ENOSYS, call, 0) == 0, name
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[2], sys.argv[2:])
