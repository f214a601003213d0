"""No value of an option is dropped for a later one."""

import pytest

from dra_conformance.cli import run
from dra_conformance.cli.parser import Parser
from dra_conformance.config.options import values_in


@pytest.mark.parametrize(
    "words",
    [
        "driver --helm a --helm b",
        "driver --config a --config=b",
        "driver --name a --name b",
        "run --waivers a --waivers b",
        "run --lane a e2e --lane b",
        "run -m a -m b",
        "run -k a -k b",
        "run --kubernetes 1.33 --kubernetes 1.34",
        "run --kubernetes 1.34 --kubernetes 1.34.3",
        "run --kubeconfig a --kubeconfig b",
        "run --shard 1/2 --shard 2/2",
        "gate --kube-bin-dir a --kube-bin-dir b",
        "job --shards 1 --shards 2",
        "list --lane a --lane b",
        "lanes --ci nightly --ci release",
        "clean --kubeconfig a --kubeconfig b",
    ],
)
def test_two_values_for_one_option_are_refused(command, monkeypatch, words):
    name, option, *_ = words.split()
    monkeypatch.setattr(f"dra_conformance.cli.{name}.main", lambda _: 0)

    status, printed = command(*words.split())

    assert (status, f"{option}: given twice, with different values" in printed) == (2, True)


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        ("--lane a --lane a", "lane", "a"),
        ("--image a --image b", "image", ["a", "b"]),
        ("a --lane x b", "tests", ["a", "b"]),
        ("-n 2 -n 3", "workers", 3),
    ],
)
def test_the_same_value_a_list_and_a_later_manner_of_running_are_taken(words, name, value):
    run.add_arguments(parser := Parser())

    assert values_in(parser.parse_intermixed_args(words.split()))[name] == value
