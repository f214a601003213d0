"""What the container runtime makes of a CDI file, as seen from inside the container."""

from typing import Literal

import pytest

from dra_conformance.testing import CDI, PREPARE, PYTHON, Container, Json, Namespace, until

pytestmark = [pytest.mark.cdi, pytest.mark.versions(since="1.31")]

NO_HARDWARE = {"type": "c", "major": 1, "minor": 200}
"""The kernel has no such device, and no runtime lets a container open it unasked."""


def says(text: str, name: str = "GPU_MODEL") -> Json:
    return {"env": [f"{name}={text}"]}


def bind(host_path: str, container_path: str, *options: str) -> Json:
    return {"hostPath": host_path, "containerPath": container_path, "options": ["bind", *options]}


@pytest.mark.statements("cdi-sets-variables")
def test_variables_are_set_as_written(cdi: CDI) -> None:
    """A device's variables are in the container's environment, also those that are empty or look like code."""
    variables = {"GPU_PLAIN": "1", "GPU_EMPTY": "", "GPU_ODD": 'a=b "c" $(HOME) $HOME'}
    cdi.write({"gpu": {"env": [f"{name}={value}" for name, value in variables.items()]}})

    assert cdi.run("gpu").variables("GPU_") == variables


@pytest.mark.runtime_bug("pod-variable-beats-the-devices")
@pytest.mark.statements("cdi-variable-comes-after-the-containers")
def test_devices_variable_replaces_the_pods(ns: Namespace, cdi: CDI) -> None:
    """Where the pod sets a variable that its device sets too, the container has the device's value."""
    cdi.write({"gpu": says("device", "GPU_VISIBLE")})
    claim = cdi.claim("gpu")
    own = [{"name": "GPU_VISIBLE", "value": "pod"}, {"name": "GPU_OTHER", "value": "pod"}]

    pod = ns.create_pod("user", [claim], [Container("main", [claim], fields={"env": own})])

    found = cdi.inside(pod).variables("GPU_")
    assert found == {"GPU_VISIBLE": "device", "GPU_OTHER": "pod"}, f"the container has {found}"


@pytest.mark.statements("cdi-makes-device-nodes")
def test_device_node_is_the_hosts(cdi: CDI) -> None:
    """A device node that names only its path on the host has that node's type and numbers, and can be opened."""
    cdi.write({"gpu": {"deviceNodes": [{"path": "/dev/gpu/card0", "hostPath": "/dev/zero"}]}})

    inside = cdi.run("gpu")

    assert inside.device_node("/dev/gpu/card0").items() >= {"type": "c", "major": 1, "minor": 5}.items()
    assert inside.access("/dev/gpu/card0") == "rw"


@pytest.mark.statements("cdi-makes-device-nodes", "cdi-device-node-has-its-mode-and-owner")
def test_device_node_has_its_numbers_mode_and_owner(cdi: CDI) -> None:
    """A device node that the host lacks is made with the type, numbers, mode and owner that the file gives."""
    cdi.needs_to_make_device_nodes()
    node = NO_HARDWARE | {"fileMode": 0o640, "uid": 1234, "gid": 5678}
    cdi.write({"gpu": {"deviceNodes": [{"path": "/dev/gpu0", **node}]}})

    assert cdi.run("gpu").device_node("/dev/gpu0") == node


@pytest.mark.statements("cdi-device-node-has-its-permissions")
def test_device_node_opens_only_as_its_permissions_say(cdi: CDI) -> None:
    """A device node can be read with `r`, written with `w`, and both with `rw` or with no permissions given."""
    cdi.needs_to_make_device_nodes()
    allowed = {"r": "r", "w": "w", "rw": "rw", "m": "", "": "rw"}
    nodes = [
        NO_HARDWARE | {"minor": minor, "path": f"/dev/gpu-{given}", "permissions": given, "fileMode": 0o666}
        for minor, given in enumerate(allowed, 200)
    ]
    cdi.write({"gpu": {"deviceNodes": nodes}})

    inside = cdi.run("gpu")

    assert {given: inside.access(f"/dev/gpu-{given}") for given in allowed} == allowed


@pytest.mark.statements("cdi-makes-mounts")
def test_mounts_have_their_source_type_and_options(cdi: CDI) -> None:
    """A file and a folder of the host are mounted, read-only if asked for, and so is a file system by its type."""
    host = cdi.host_folder(library="code")
    memory = {"hostPath": "tmpfs", "containerPath": "/gpu/memory", "type": "tmpfs", "options": ["noexec"]}
    mounts = [bind(f"{host}/library", "/gpu/library", "ro"), bind(host, "/gpu/folder", "rw"), memory]
    cdi.write({"gpu": {"mounts": mounts}})

    inside = cdi.run("gpu")

    assert [inside.text("/gpu/library"), inside.text("/gpu/folder/library")] == ["code", "code"]
    assert [inside.access("/gpu/library"), inside.access("/gpu/folder/library")] == ["r", "rw"]
    assert {"tmpfs", "noexec"} <= set(inside.mount("/gpu/memory"))


@pytest.mark.needs_kind  # The hook is the node's shell, which not every node has.
@pytest.mark.statements("cdi-runs-hooks")
def test_hooks_run_on_the_node_in_their_order(cdi: CDI) -> None:
    """The hooks createRuntime, createContainer and poststart run once each, with their arguments and environment."""
    host = cdi.host_folder(log="")
    names = ["createRuntime", "createContainer", "poststart"]
    script = ["sh", "-c", 'echo "$1 $WORD" >> "$0"', f"{host}/log"]
    hooks = [{"hookName": each, "path": "/bin/sh", "args": [*script, each], "env": ["WORD=ran"]} for each in names]
    cdi.write({"gpu": {"hooks": hooks[::-1], "mounts": [bind(host, "/gpu")]}})

    inside = cdi.run("gpu")

    until("each hook to have run", lambda: inside.text("/gpu/log"), equals="".join(f"{each} ran\n" for each in names))


@pytest.mark.statements("cdi-runs-hooks")
def test_start_hook_runs_in_the_container(cdi: CDI) -> None:
    """The hook startContainer runs a program of the container's image, and finds the device's mounts."""
    program = "import os, sys; open('/gpu/log', 'a').write(sys.argv[1] + os.environ['WORD'])"
    hook = {"hookName": "startContainer", "path": PYTHON, "args": [PYTHON, "-ISc", program, "it "], "env": ["WORD=ran"]}
    cdi.write({"gpu": {"hooks": [hook], "mounts": [bind(cdi.host_folder(log=""), "/gpu")]}})

    assert cdi.run("gpu").text("/gpu/log") == "it ran"


@pytest.mark.statements("cdi-adds-groups")
def test_groups_are_added_to_the_pods(ns: Namespace, cdi: CDI) -> None:
    """A container with a device has that device's groups beside its pod's, and its sibling has only the pod's."""
    cdi.needs_version("0.7.0")
    cdi.write({"gpu": {"additionalGids": [4321, 0, 4322]}}, version="0.7.0")
    claim = cdi.claim("gpu")
    containers = [Container("main", [claim]), Container("sibling")]
    identity = {"securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "supplementalGroups": [2000]}}

    pod = ns.create_pod("user", [claim], containers, fields=identity)

    without = cdi.inside(pod, "sibling").groups()
    assert without.isdisjoint({0, 4321, 4322})
    assert cdi.inside(pod).groups() == without | {2000, 4321, 4322}


@pytest.mark.statements("cdi-device-edits-need-their-device", "cdi-file-edits-come-with-any-device")
def test_files_edits_come_with_any_device_and_a_devices_only_with_it(ns: Namespace, cdi: CDI) -> None:
    """Each container gets the edits of the whole file and of its own devices. One with no device gets neither."""
    cdi.write({name: says("yes", f"GPU_{name}") for name in "ABCD"}, containerEdits=says("yes", "GPU_FILE"))
    one, two = cdi.claim("A"), cdi.claim("B", "C")

    pod = ns.create_pod("user", [one, two], [Container("one", [one]), Container("two", [two]), Container("none")])

    assert {name: set(cdi.inside(pod, name).variables("GPU_")) for name in ("one", "two", "none")} == {
        "one": {"GPU_FILE", "GPU_A"},
        "two": {"GPU_FILE", "GPU_B", "GPU_C"},
        "none": set(),
    }


@pytest.mark.statements("cdi-file-is-json-or-yaml")
@pytest.mark.parametrize("ending", ["json", "yaml"])
def test_file_is_read_in_either_format(cdi: CDI, ending: Literal["json", "yaml"]) -> None:
    """A device is found in a file of JSON and in one of YAML."""
    cdi.write({"gpu": says(ending)}, ending=ending)

    assert cdi.run("gpu").variables("GPU_") == {"GPU_MODEL": ending}


@pytest.mark.statements("cdi-earlier-versions-stay-valid")
def test_runtime_that_knows_a_version_knows_each_before_it(cdi: CDI) -> None:
    """A device works from a file of each version of CDI up to the newest that the runtime takes, at least 0.5.0."""
    versions = ["0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0"]
    for version in versions:
        cdi.write({f"v{version}": says(version)}, version=version, file=version)

    pods = {version: cdi.create_pod(f"v{version}") for version in versions}

    taken = [version for version, pod in pods.items() if not cdi.wait_answer(pod)]
    assert taken == versions[: max(len(taken), versions.index("0.5.0") + 1)]
    assert [cdi.inside(pods[each]).variables("GPU_") for each in taken] == [{"GPU_MODEL": each} for each in taken]


@pytest.mark.statements("cdi-file-is-read-for-each-container")
def test_file_is_read_though_it_is_written_in_the_prepare(ns: Namespace, cdi: CDI) -> None:
    """A file that is written, or written anew, just before a container starts is used at the first attempt."""
    for model in ("first", "second", "third"):
        with cdi.driver.holding(PREPARE):
            claim = cdi.claim("gpu")
            pod = ns.create_pod(model, [claim])
            cdi.driver.wait_call(PREPARE, claim)
            cdi.write({"gpu": says(model)})

        assert cdi.inside(pod).variables("GPU_") == {"GPU_MODEL": model}
        assert pod.events("Failed") == []


@pytest.mark.serial
@pytest.mark.needs_kind
@pytest.mark.recommended
@pytest.mark.statements("cdi-broken-file-spares-other-vendors")
def test_broken_file_of_another_vendor_does_no_harm(cdi: CDI) -> None:
    """A device works beside files that are empty, cut short, or of a version that does not exist."""
    cdi.write_text("empty.json", "")
    cdi.write_text("short.yaml", '{"cdiVersion": "0.5.0", "kind": "broken.dra.test/gpu", "devi')
    cdi.write({"gpu": says("future")}, kind="future", version="99.0.0")
    cdi.write({"gpu": says("sound")})

    assert cdi.run("gpu").variables("GPU_") == {"GPU_MODEL": "sound"}


@pytest.mark.serial
@pytest.mark.needs_kind
@pytest.mark.recommended
@pytest.mark.statements("cdi-file-beyond-its-version-is-not-loaded")
@pytest.mark.parametrize("field", [{"additionalGids": [4321]}, {"noSuchEdit": ["x"]}], ids=["later", "unknown"])
def test_file_with_a_field_beyond_its_version_is_refused(cdi: CDI, field: Json) -> None:
    """A container is not started with a part of its device's edits. It runs once the file has only what 0.5.0 has."""
    cdi.write({"gpu": says("first") | field})
    pod = cdi.create_pod("gpu")

    assert cdi.wait_answer(pod), "the container was started"

    cdi.write({"gpu": says("mended")})
    pod.wait_running(hurry=True)
    assert cdi.inside(pod).variables("GPU_") == {"GPU_MODEL": "mended"}


@pytest.mark.recommended
@pytest.mark.statements("cdi-unknown-id-is-an-error")
@pytest.mark.parametrize("missing", ["kind", "device"])
def test_id_that_does_not_resolve_keeps_the_container_from_starting(cdi: CDI, missing: str) -> None:
    """A container whose CDI id is in no file gets an error, and runs once a file has it."""
    if missing == "device":
        cdi.write({"other": says("other")})
    pod = cdi.create_pod("gpu")

    assert cdi.wait_answer(pod), "the container was started without its device"

    cdi.write({"gpu": says("late")})
    pod.wait_running(hurry=True)
    assert cdi.inside(pod).variables("GPU_") == {"GPU_MODEL": "late"}


@pytest.mark.recommended
@pytest.mark.statements("cdi-failed-edit-is-an-error")
@pytest.mark.parametrize("edit", ["mount", pytest.param("hook", marks=pytest.mark.needs_kind)])
def test_edit_that_fails_keeps_the_container_from_starting(cdi: CDI, edit: str) -> None:
    """A container gets an error if its mount has no source or its hook fails, and a like one runs if they work."""
    host = cdi.host_folder(present="")

    def needing(name: str) -> Json:
        hook = {
            "hookName": "createContainer",
            "path": "/bin/sh",
            "args": ["sh", "-c", 'test -e "$0"', f"{host}/{name}"],
        }
        return {"hooks": [hook]} if edit == "hook" else {"mounts": [bind(f"{host}/{name}", "/gpu/file")]}

    cdi.write({name: needing(name) for name in ("absent", "present")})
    broken, control = cdi.create_pod("absent"), cdi.create_pod("present")

    assert cdi.wait_answer(broken), "the container was started"
    assert cdi.wait_answer(control) == ""
