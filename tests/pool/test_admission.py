"""Which hosts are alike enough to be one rig."""

from records import record

from rlxbench.core.cell import Status
from rlxbench.core.measurement import COMMITS_OWN
from rlxbench.patterns.built_in import BUILT_IN
from rlxbench.workflows.remote.pool.admission import Admission
from rlxbench.workflows.track.device_states import DeviceKey, DeviceState

TORCH = DeviceKey("torch-cuda", "env")
JAX = DeviceKey("jax-cuda", "env")
USUAL = {"torch": "2.11", "device": "H100"}
ABSENT = DeviceState(Status.SKIPPED, {}, "it is not installed")


def host(jax=ABSENT, **changes):
    return {TORCH: DeviceState(None, USUAL | changes), JAX: jax}


def admission(*stored_environments):
    log = [record(1.0, "small", device="torch-cuda", environment=environment) for environment in stored_environments]
    log.append(record(1.0, "a size that has gone", device="torch-cuda", environment={"torch": "0.1"}))
    return Admission("pool", BUILT_IN, log, [TORCH, JAX])


def test_a_new_pool_is_like_most_of_its_hosts_and_stays_so():
    pool = admission()
    refusals = pool.refusals({"a": host(device="A100"), "b": host(), "c": host()})
    assert refusals == {"a": "it differs from b: on torch-cuda, device H100 → A100"}
    assert pool.refusals({"d": host(device="A100"), "e": host(device="A100"), "f": host()}).keys() == {"d", "e"}


def test_between_equals_the_host_with_more_working_devices_decides():
    with_jax = host(jax=DeviceState(None, {"jax": "0.10"}))
    assert admission().refusals({"a": host(), "b": with_jax}) == {
        "a": "it differs from b: jax-cuda does not start: it is not installed"
    }
    assert "it has jax-cuda too" in admission().refusals({"a": host(), "b": with_jax, "c": host()})["b"]


def test_the_latest_stored_environment_outvotes_every_host():
    pool = admission(USUAL | {"torch": "2.10"}, USUAL)
    refusals = pool.refusals({"a": host(torch="2.12"), "b": host(torch="2.12"), "c": host()})
    assert refusals.keys() == {"a", "b"}
    assert "torch 2.11 → 2.12. If the whole pool has changed, run `rlxbench track --machine pool`" in refusals["a"]


def test_a_package_that_each_commit_installs_is_no_difference_from_the_stored_results():
    assert admission(USUAL | {"torch": COMMITS_OWN}).refusals({"a": host()}) == {}


def test_a_host_is_refused_if_a_stored_or_required_device_does_not_start():
    assert "has stored figures" in admission(USUAL).refusals({"a": {TORCH: ABSENT, JAX: ABSENT}})["a"]
    required = DeviceState(Status.FAILED, {}, "the profile requires this device")
    assert admission().refusals({"a": host(jax=required)}) == {"a": f"jax-cuda does not start: {required.reason}"}
