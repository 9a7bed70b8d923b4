"""x86-64 and aarch64."""

from functools import partial

from aitbuild.backends.backend import Backend, MachineTest
from aitbuild.backends.cpu_features import feature_test
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.kernels.across import AcrossRows
from aitbuild.kernels.attention import CpuAttention
from aitbuild.kernels.common.capabilities import Capabilities, CodeUnit, MatmulUnit
from aitbuild.kernels.common.layouts import in_panels, in_panels_of_words
from aitbuild.kernels.custom import CustomSpec
from aitbuild.kernels.depthwise import CpuDepthwise
from aitbuild.kernels.matmul import CpuMatmul
from aitbuild.kernels.quantised import CpuQuantisedMatmul
from aitbuild.kernels.sample import SampleSpec
from aitbuild.kernels.scan import ScanSpec
from aitbuild.kernels.scatter import ScatterSpec
from aitbuild.kernels.sort import SortSpec
from aitbuild.kernels.suppress import SuppressSpec
from aitbuild.kernels.winograd import CpuWinograd
from aitbuild.manifest.target import CpuTarget
from aitbuild.passes import Pass
from aitbuild.passes.statistics import keep_statistics_per_channel
from aitbuild.passes.winograd import use_winograd

KINDS = (
    CpuWinograd,
    CpuDepthwise,
    CpuMatmul,
    CpuQuantisedMatmul,
    CpuAttention,
    ScanSpec,
    SortSpec,
    CustomSpec,
    SuppressSpec,
    SampleSpec,
    ScatterSpec,
)
PASSES: dict[str, Pass] = {
    "keep statistics per channel": lambda graph, _: keep_statistics_per_channel(graph),
    "use Winograd": lambda graph, context: use_winograd(graph, context.precision),
}


def backend(target: CpuTarget) -> Backend:
    unit = MatmulUnit(
        pack=partial(in_panels, width=target.panel_width),
        row_alignment=1,
        deepest=1 << 18,  # the main loop sums in blocks
        piece=(48, 256),
        activations=FLOAT32,
    )
    codes = CodeUnit(partial(in_panels_of_words, width=target.panel_width), unit.pack, ("int8",), takes_groups=True)
    features = {name: feature_test(name, target) for name in target.features}
    test = MachineTest(features, ("runtime/cpuid.h",) if target.machine == "x86_64" else ())
    return Backend(
        "cpu", Capabilities(KINDS, AcrossRows, "cpu", float_unit=unit, half_unit=unit, codes=codes), test, PASSES
    )
