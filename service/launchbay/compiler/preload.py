"""Importing this loads and exercises the compilers. The fork server does so once, and all its children start warm."""

from launchbay.compiler import source
from launchbay.compiler.architectures import CPU_ARCH
from launchbay.compiler.assembler import build_ptx

source.warm_up()
build_ptx(
    ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry _Z1ki(.param .u32 n) { ret; }",
    CPU_ARCH,
    describe_unsuited=False,
)
