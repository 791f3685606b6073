"""Finds the packages, and builds the kernel for every CPython from 3.11 up.

The rest is in pyproject.toml.
"""

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# These top-level folders are installed inside `cartwheel`: master/ is cartwheel.master.
PARTS = ("client", "common", "engine", "master", "model", "proto", "worker")
packages = [
    *find_packages(include=["cartwheel", "cartwheel.*"]),
    *(f"cartwheel.{name}" for name in find_packages() if name.partition(".")[0] in PARTS),
]

kernel = Extension(
    "cartwheel.engine.kernel.native",
    ["engine/kernel/native.pyx"],
    define_macros=[
        ("Py_LIMITED_API", "0x030B0000"),
        # Cython's error paths make small functions look too large to inline.
        ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
    ],
    include_dirs=["engine/kernel"],
    py_limited_api=True,
    extra_compile_args=["-O3", "-g0", "-fno-plt"],
)
(compiled,) = cythonize([kernel], build_dir="build/cython")
compiled.optional = True  # without a C compiler, the pure-Python reference kernel runs

setup(
    packages=packages, ext_modules=[compiled], options={"bdist_wheel": {"py_limited_api": "cp311"}}
)
