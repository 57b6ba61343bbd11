"""The names under which other packages may add devices."""

import pytest

from rlxbench.backends import devices


@pytest.mark.parametrize("name", ["ort-npu", "torch-npu", "Acme"])
def test_a_device_with_a_built_in_backend_or_a_malformed_name_is_passed_over(tmp_path, monkeypatch, name):
    metadata = tmp_path / "acme-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[rlxbench.devices]\n{name} = acme\nacme-npu = acme\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match=f"Passing over the device {name}"):
        names = [device.name for device in devices._plugin_devices()]
    assert "acme-npu" in names and name not in names
