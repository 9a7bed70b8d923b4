"""The C++ that tests for a CPU feature, given its name in GCC."""

from aitbuild.manifest.target import CpuTarget

# The groups of registers that a feature's instructions use, as bits of XCR0.
_PLAIN, _AVX, _AVX512, _APX = 0, 0x6, 0xE6, 0x80000
_EXTENDED = 0x80000000

# CPUID's leaf, subleaf and register; the groups of registers; and each feature's bit.
_X86_BITS = [
    (1, 0, "Edx", _PLAIN, {"cmpxchg8b": 8, "cmov": 15, "mmx": 23, "fxsave": 24, "sse": 25, "sse2": 26}),
    (1, 0, "Ecx", _PLAIN, {"sse3": 0, "pclmul": 1, "ssse3": 9, "cmpxchg16b": 13, "sse4.1": 19, "sse4.2": 20}),
    (1, 0, "Ecx", _PLAIN, {"movbe": 22, "popcnt": 23, "aes": 25, "xsave": 26, "osxsave": 27, "rdrnd": 30}),
    (1, 0, "Ecx", _AVX, {"fma": 12, "avx": 28, "f16c": 29}),
    (7, 0, "Ebx", _PLAIN, {"fsgsbase": 0, "sgx": 2, "bmi": 3, "hle": 4, "bmi2": 8, "rtm": 11, "rdseed": 18}),
    (7, 0, "Ebx", _PLAIN, {"adx": 19, "clflushopt": 23, "clwb": 24, "sha": 29}),
    (7, 0, "Ebx", _AVX, {"avx2": 5}),
    (7, 0, "Ebx", _AVX512, {"avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512pf": 26, "avx512er": 27}),
    (7, 0, "Ebx", _AVX512, {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
    (7, 0, "Ecx", _PLAIN, {"prefetchwt1": 0, "pku": 4, "waitpkg": 5, "shstk": 7, "gfni": 8, "rdpid": 22, "kl": 23}),
    (7, 0, "Ecx", _PLAIN, {"cldemote": 25, "movdiri": 27, "movdir64b": 28, "enqcmd": 29}),
    (7, 0, "Ecx", _AVX, {"vaes": 9, "vpclmulqdq": 10}),
    (7, 0, "Ecx", _AVX512, {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11, "avx512bitalg": 12}),
    (7, 0, "Ecx", _AVX512, {"avx512vpopcntdq": 14}),
    (7, 0, "Edx", _PLAIN, {"uintr": 5, "serialize": 14, "tsxldtrk": 16, "pconfig": 18, "ibt": 20}),
    (7, 0, "Edx", _AVX512, {"avx5124vnniw": 2, "avx5124fmaps": 3, "avx512vp2intersect": 8, "avx512fp16": 23}),
    (7, 1, "Eax", _PLAIN, {"raoint": 3, "cmpccxadd": 7, "hreset": 22, "movrs": 31}),
    (7, 1, "Eax", _AVX, {"sha512": 0, "sm3": 1, "sm4": 2, "avxvnni": 4, "avxifma": 23}),
    (7, 1, "Eax", _AVX512, {"avx512bf16": 5}),
    (7, 1, "Edx", _PLAIN, {"prefetchi": 14, "usermsr": 15}),
    (7, 1, "Edx", _AVX, {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10}),
    (7, 1, "Edx", _AVX512, {"avx10.1": 19}),
    (7, 1, "Edx", _APX, {"apxf": 21}),
    (0xD, 1, "Eax", _PLAIN, {"xsaveopt": 0, "xsavec": 1, "xsaves": 3}),
    (0x14, 0, "Ebx", _PLAIN, {"ptwrite": 4}),
    (0x19, 0, "Ebx", _PLAIN, {"aeskle": 0, "widekl": 2}),
    (_EXTENDED + 1, 0, "Ecx", _PLAIN, {"abm": 5, "lzcnt": 5, "sse4a": 6, "prfchw": 8, "lwp": 15, "tbm": 21}),
    (_EXTENDED + 1, 0, "Ecx", _PLAIN, {"mwaitx": 29}),
    (_EXTENDED + 1, 0, "Ecx", _AVX, {"xop": 11, "fma4": 16}),
    (_EXTENDED + 1, 0, "Edx", _PLAIN, {"lm": 29, "3dnowp": 30, "3dnow": 31}),
    (_EXTENDED + 8, 0, "Ebx", _PLAIN, {"clzero": 0, "wbnoinvd": 9}),
]


def _cpuid_test(leaf: int, subleaf: int, register: str, groups: int, mask: int) -> str:
    reported = f"ait::cpuid::reports({leaf:#x}, {subleaf}, ait::cpuid::k{register}, {mask:#x})"
    return f"{reported} && ait::cpuid::saves({groups:#x})" if groups else reported


X86_TESTS = {
    name: _cpuid_test(leaf, subleaf, register, groups, 1 << bit)
    for leaf, subleaf, register, groups, bits in _X86_BITS
    for name, bit in bits.items()
}
X86_TESTS["avx10.2"] = _cpuid_test(0x24, 0, "Ebx", _AVX512, 0xFE)  # the low byte is the version: 2 or more


def feature_test(name: str, target: CpuTarget) -> str:
    """A name that is not in the table is left to the compiler, which may be newer."""
    if target.machine == "x86_64" and name in X86_TESTS:
        return X86_TESTS[name]
    return f'__builtin_cpu_supports("{name}")'
