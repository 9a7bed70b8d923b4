"""A new kernel kind is one class and one row of a table. docs/architecture.md walks through this one."""

import re
from dataclasses import dataclass

import torch

from aitbuild.backends import cpu
from aitbuild.codegen.renderer import Scope
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.graph import Matmul
from aitbuild.ir.index import ZERO, Coord
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.spec import Spec
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols
from aitbuild.kernels.common.tiled import Matrices
from tests.support.building import ROOT, Function, build, spec


@dataclass(frozen=True, eq=False)
class OneColumn(Spec):
    """A matrix times a vector. Neither is in memory, so the work that leads up to each is a prologue."""

    term: Expr
    depth: Coord

    @classmethod
    def takes(cls, anchor):
        return isinstance(anchor.op, Matmul) and anchor.rank == 2 and anchor.shape[1].high == 1

    @classmethod
    def specify(cls, work, machine):
        matrices, depth = Matrices(work, machine), Coord(work.anchor.operand("a").shape[1], "k")
        a = work.prologue("a", (matrices.domain.row.as_index, depth.as_index))
        return cls(matrices.domain, matrices.epilogue.stores, a * work.prologue("b", (depth.as_index, ZERO)), depth)

    def words(self):
        return ["one_column"]

    @property
    def expressions(self):
        return [*super().expressions, self.term]

    def generate(self, machine):
        row = Scope(symbols := cpu_symbols())
        row.lines.append("float sums[1] = {};")
        step = row.loop(self.depth)
        step.lines.append(f"sums[0] += {step.value(self.term)};")
        row.add_block(f"for (index k = 0; k < {symbols.size(self.depth.extent)}; ++k) {{", step)
        values = {"sizes": self.domain.as_text(symbols), "whole_rows": True, "body": cpu_stores(self, row)}
        return Generated(symbols, lambda _: finish("cpu/loop.cpp", symbols, candidate=None, **values))


def test_a_kind_with_prologues_and_an_epilogue(tmp_path, monkeypatch):
    module = Function(lambda w, x, scale: (x.abs() @ (w.codes * scale)).tanh(), codes=torch.randint(-9, 9, (24, 1)))
    inputs = [spec("float32", "n", 24), spec("float32", 1, values=(0.01, 0.02))]
    assert build(tmp_path / "usual", module, inputs, {"n": 9}, as_one_file=True).launches == 3
    monkeypatch.setattr(cpu, "KINDS", (OneColumn, *cpu.KINDS))
    built = build(tmp_path / "new", module, inputs, {"n": 9}, verifies=True)
    assert built.launches == 1 and built.verification and all(row.passed for row in built.verification)


def files_that_match(pattern):
    package = ROOT / "aitbuild"
    return {str(path.relative_to(package)) for path in package.rglob("*.py") if re.search(pattern, path.read_text())}


def test_a_kind_and_a_back_end_each_have_one_home():
    own = {"ir/winograd.py", "passes/winograd.py", "kernels/winograd.py"}
    assert files_that_match("(?i)winograd") == own | {"backends/cpu.py", "ir/interpreter.py", "ir/serial.py"}
    asking = files_that_match(r"(Cpu|Cuda|Rocm|Gpu)Target|(\.kind|\[.device.\]) (==|!=|in) \(?.(cpu|cuda|rocm)")
    assert {name.partition("/")[0] for name in asking} == {"backends", "manifest", "toolchain"}
