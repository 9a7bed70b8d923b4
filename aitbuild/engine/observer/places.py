"""Whose a file is: Python's, an installed package's, or the user's."""

import glob
import os
import site
import sys
import sysconfig

from aitbuild.support.files import PACKAGE

_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<")  # a frozen module's file is like <frozen os>
# Packages may also come through a .pth file or PYTHONPATH.
_BORROWED = [
    x for x in sys.path if x.endswith(("site-packages", "dist-packages")) or glob.glob("torch-*.dist-info", root_dir=x)
]
_INSTALLED = tuple(os.path.join(x, "") for x in (*site.getsitepackages(), site.getusersitepackages(), *_BORROWED))


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD) and not path.startswith(_INSTALLED)


def is_installed(path: str) -> bool:
    return path.startswith((*_INSTALLED, *_STANDARD, f"{PACKAGE}{os.sep}"))
