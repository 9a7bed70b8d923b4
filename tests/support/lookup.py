"""A small model whose results are exact, with state and a checked index, and the programs in tests/programs."""

import os
import subprocess

import torch

from tests.support.building import ROOT, Function, build, spec

TABLE = torch.arange(640.0).view(10, 64) % 7
INPUTS = {"ids": spec("int64", "n", values=(0, 9)), "shift": spec("float32", "n")}


def _lookup(w, ids, shift):
    return {"sums": (w.table[ids] + shift[:, None]) @ w.table.T, "calls": w.calls.add_(1).clone()}


def sums(ids, shift, table=TABLE):
    return (table[ids] + shift[:, None]) @ table.T


def some_inputs(count):
    return torch.arange(count) % 10, torch.arange(count) % 3 * 1.0


def build_lookup(folder, target, precision=None, table=TABLE, **keys):
    module = Function(_lookup, table=table, calls=torch.tensor(100))
    return build(folder, module, INPUTS, {"n": 5000}, target, precision, **keys)


def build_table(folder, target, rows, **keys):
    """An embedding with a kilobyte in each row, and no two numbers alike. Gives the library and the table."""
    table = torch.arange(rows * 256, dtype=torch.int32).view(rows, 256)
    module, inputs = Function(lambda w, ids: w.table[ids], table=table), [spec("int64", "n", values=(0, 9))]
    return build(folder, module, inputs, {"n": 5000}, target, **keys), table


def compile_program(name, built, *flags, static=False):
    library, program = built.prefix / "lib", built.work / name
    linking = [library / "libmodel.a", "-ldl"] if static else [f"-L{library}", f"-Wl,-rpath,{library}", "-lmodel"]
    linking += ["-lamdhip64"] * (static and built.plan.metadata["device"] == "rocm")
    command = [
        "c++",
        "-std=c++17",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
        *flags,
        f"-I{built.prefix}/include",
    ]
    subprocess.run([*command, ROOT / f"tests/programs/{name}.cpp", *linking, "-o", program], check=True)
    return program


def run_silently(*command, **variables):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert (finished.returncode, (finished.stdout + finished.stderr)[:3000]) == (0, "")


def resident_bytes():
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmRSS"))


def check_memory_stays_flat(model, device):
    """Over 100,000 calls, each with another shape or other pointers than the last."""
    ids, shifts = (x.to(device) for x in some_inputs(600))

    def call(times):
        for number in range(times):
            first, count = number // 3 % 257, 1 + number // 3 % 41
            result = model(ids[first : first + count], shifts[first : first + count])["sums"]
        assert torch.equal(result.cpu(), sums(ids.cpu(), shifts.cpu())[first : first + count])
        return resident_bytes()

    before, after = call(5_000), call(100_000)
    print(f"resident memory grew by {after - before} bytes")
    assert after - before < 2 << 20


def check_indices_past_32_bits(folder, target, device):
    rows, columns = 2**15 + 1, 2**16
    module = Function(lambda w, x, ids: (x + 1, x.amax(1), x[ids][:, -2:]))
    inputs = [spec("uint8", "n", columns), spec("int64", 1, values=(0, 0))]
    model = build(folder, module, inputs, {"n": rows}, target).load()
    x = torch.zeros(rows, columns, dtype=torch.uint8, device=device)
    x[-1, -1] = 7
    more, peaks, picked = model(x, torch.tensor([rows - 1], device=device))
    assert more[-1, -2:].tolist() == [1, 8] and more.min() == 1 and picked.tolist() == [[0, 7]]
    assert peaks.nonzero().tolist() == [[rows - 1]]
