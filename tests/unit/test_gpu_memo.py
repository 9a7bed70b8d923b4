"""The driver is asked which GPU this is only when the answer may have changed."""

from unittest import mock

from aitbuild.toolchain import machine


def test_the_answer_is_kept_until_the_visible_devices_change(tmp_path, monkeypatch):
    monkeypatch.setenv("AITBUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine.ctypes, "CDLL", lambda name: None)
    monkeypatch.setattr(machine, "call_in_child", mock.Mock(side_effect=[None, 90, 80, 86]))
    ask = machine._gpu_capability.__wrapped__
    assert [ask(), ask(), ask()] == [None, 90, 90]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "another")
    assert [ask(), ask()] == [80, 80]
    (tmp_path / "gpu-1.json").write_text("[")
    assert ask() == 86
