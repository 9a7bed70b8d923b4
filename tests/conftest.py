import gc
import os

import pytest

# Workers already fill the cores, and with threads PyTorch gives duplicate indices no fixed order.
os.environ["OMP_NUM_THREADS"] = "1"
# Tracing makes many objects, and each full collection walks all that torch and transformers hold.
gc.set_threshold(200_000, 20, 100)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One cache for the whole run, across workers, and never the user's own."""
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AITBUILD_CACHE_DIR", os.environ.get("AITBUILD_TEST_CACHE_DIR", str(folder)))
        patch.delenv("AITBUILD_LAUNCHER", raising=False)
        yield
