"""An SCons tool for a user's own SConstruct. It runs the `aitbuild` program, and imports nothing of it.

    library = env.AitbuildModel("encoder", "build.yaml", static=False, options=["-t", "cpu"])

That adds the header's folder and the library to `env`. AITBUILD names the program, and AITBUILD_DIR its folder.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def _model(env: Any, name: str, manifest: Any, static: bool = False, options: Sequence[str] = ()) -> Any:
    folder, source = env.Dir(env["AITBUILD_DIR"]), env.File(manifest).srcnode()
    prefix, stamp = folder.Dir(name), folder.File(f"{name}.stamp")
    library, header = prefix.File(f"lib/lib{name}.{'a' if static else 'so'}"), prefix.File(f"include/{name}.h")
    needs = [prefix.File(f"lib/lib{name}.needs")] * static
    command = [
        env["AITBUILD"],
        source.path,
        "--set",
        f"name={name}",
        "--build-dir",
        folder.path,
        "--prefix",
        prefix.path,
    ]
    command += ["--set", f"options.link={'static' if static else 'shared'}", *options]
    command += ["--stamp", stamp.path, "--depfile", f"{stamp.path}.d"]

    def build(**_: Any) -> int:
        # In the caller's environment, where its Python and its compilers are found, and not SCons's bare one.
        return subprocess.run(command, check=False).returncode

    action = env.Action(build, f"Building the model {name}")
    outputs = env.Command([library, header, *needs], [source, env.Value(" ".join(command))], action)
    env.Precious(outputs)
    env.NoCache(outputs)
    env.Clean(outputs, [prefix, stamp, folder.File(f"{name}.stamp.d"), folder.Dir(f"aitbuild-work/{name}")])
    # As sources, the files that a first build finds would be new to SCons in the second, which would then run again.
    if _is_stale(Path(stamp.abspath), Path(env.Dir("#").abspath)):
        env.AlwaysBuild(outputs)

    env.Append(CPPPATH=[prefix.Dir("include")], LIBS=[library, *needs])
    if not static:
        # By way of $ORIGIN, since the folder's own name may hold what neither SCons nor the linker can take.
        relative = os.path.relpath(prefix.Dir("lib").abspath, env.Dir(".").abspath)
        env.Append(RPATH=[env.Literal(f"\\$$ORIGIN/{relative}")])
    return library


def _is_stale(stamp: Path, top: Path) -> bool:
    try:
        lines = Path(f"{stamp}.d").read_text().splitlines()
        files = (re.sub(r"\\(.)|\$(\$)", r"\1\2", line[:-1]) for line in lines if line.endswith(":") and line[0] != " ")
        built = stamp.stat().st_mtime_ns
        return any((top / file).stat().st_mtime_ns > built for file in files)
    except OSError:
        return True


def generate(env: Any) -> None:
    env.SetDefault(AITBUILD=shutil.which("aitbuild") or "aitbuild", AITBUILD_DIR="build")
    env.AddMethod(_model, "AitbuildModel")


def exists(env: Any) -> bool:
    return True
