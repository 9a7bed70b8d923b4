"""An SCons tool for a user's own SConstruct. It runs the `aitbuild` program, and imports nothing of it.

    library = env.AitbuildModel("encoder", "build.yaml", static=False, options=["-t", "cpu"])

That adds the header's folder and the library to `env`. AITBUILD names the program, and AITBUILD_DIR its folder.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

_OTHER_FILES = (
    *("bin/{name}-run", "lib/{name}.weights", "lib/cmake/{name}/{name}Config.cmake", "lib/pkgconfig/{name}.pc"),
    *(
        f"share/{{name}}/{file}"
        for file in ("meta.json", "reference.safetensors", "verification.json", "published.json")
    ),
)


def _model(env: Any, name: str, manifest: Any, static: bool = False, options: Sequence[str] = ()) -> Any:
    folder, source = env.Dir(env["AITBUILD_DIR"]), env.File(manifest).srcnode()
    prefix = folder.Dir(name)
    library, header = prefix.File(f"lib/lib{name}.{'a' if static else 'so'}"), prefix.File(f"include/{name}.h")
    needs = [prefix.File(f"lib/lib{name}.needs")] if static else []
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

    def build(**_: Any) -> int:
        # In the caller's environment, where its Python and its compilers are found, and not SCons's bare one.
        return subprocess.run(command, check=False).returncode

    action = env.Action(build, f"Updating the model {name}")
    outputs = env.Command([library, header, *needs], [source, env.Value(" ".join(command))], action)
    env.Precious(outputs)
    env.NoCache(outputs)
    env.AlwaysBuild(outputs)  # only aitbuild knows whether the model is up to date
    others = [place.format(name=name) for place in _OTHER_FILES]  # and not the whole folder, which may hold the user's
    env.Clean(outputs, [*map(prefix.File, others), folder.Dir(f"aitbuild-work/{name}")])

    env.Append(CPPPATH=[prefix.Dir("include")], LIBS=[library, *needs])
    if not static:
        # By way of $ORIGIN, since the folder's own name may hold what neither SCons nor the linker can take.
        relative = os.path.relpath(prefix.Dir("lib").abspath, env.Dir(".").abspath)
        env.Append(RPATH=[env.Literal(f"\\$$ORIGIN/{relative}")])
    return library


def generate(env: Any) -> None:
    env.SetDefault(AITBUILD=shutil.which("aitbuild") or "aitbuild", AITBUILD_DIR="build")
    env.AddMethod(_model, "AitbuildModel")


def exists(env: Any) -> bool:
    return True
