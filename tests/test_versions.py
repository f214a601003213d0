import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_conformance.cluster.images import conda
from dra_conformance.config import apis, published
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.config.version import COMPONENTS, Minors, Version
from dra_conformance.config.wording import Words
from samples import planned

minors = st.integers(26, 45)


@pytest.mark.parametrize(
    ("text", "resolved"),
    [("1.33.4", "v1.33.4"), ("v1.34.0", "v1.34.0"), ("1.32", "v1.32.3"), ("v1.30", "v1.30.3"), ("1.38.1", "v1.38.1")],
)
def test_a_version_is_read_as_users_write_it(text, resolved):
    assert str(published.resolve(text)) == resolved


@pytest.mark.parametrize("text", ["1.28.9", "1.28", "1.99", "2.0.0", "latest", "", "1.34.x", "1.34.3; id"])
def test_a_version_that_cannot_be_had_lists_those_that_can(text):
    with pytest.raises(ValueError, match=r"1\.29\.4, 1\.30\.3, .*1\.34\.3"):
        published.resolve(text)


def test_a_vendors_build_is_judged_as_the_release_that_it_names():
    assert Version.parse("v1.34.3-eks-1a2b+x") == Version(34, 3) < Version.parse("v1.34.10")


@given(st.none() | minors, st.none() | minors, minors, st.integers(0, 30))
def test_a_range_holds_exactly_the_minors_between_its_ends(since, until, minor, patch):
    assert (Version(minor, patch) in Minors(since, until)) == (minor in range(since or 0, (until or 99) + 1))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [(30, 31, "share no version"), (31, 32, "cannot read"), (32, 34, "more than one minor"), (34, 33, "is newer")],
)
def test_an_incompatible_pair_is_refused_with_the_reason(old, new, reason):
    assert reason in apis.why_no_round_trip(Version(old, 0), Version(new, 0))


@pytest.mark.parametrize(("old", "new"), [(32, 33), (33, 34), (34, 34), (36, 37)])
def test_a_compatible_pair_is_accepted(old, new):
    assert apis.why_no_round_trip(Version(old, 0), Version(new, 1)) is None


def test_every_packaged_version_is_pinned():
    assert {len(conda.pinned(f"kubernetes-{version}")) for version in published.PACKAGED} == {3}


@pytest.mark.parametrize(
    ("version", "assembled", "release"),
    [
        ("1.34.3", False, "0.31.0"),
        ("1.34.11", False, "0.33.0"),
        ("1.36.2", True, "0.31.0"),
        ("1.36.4", False, "0.33.0"),
        ("1.37.0", True, "0.33.0"),
    ],
)
def test_kind_is_new_enough_for_the_image(version, assembled, release):
    assert published.kind_release(Version.parse(version), assembled) == release


def test_upstreams_words_follow_the_version_of_the_component_that_says_them():
    def words(server):
        return Words({"kube-apiserver": Version.parse(server), "kubelet": Version.parse("1.34.3")})

    assert [words(each).set_only_once for each in ("1.36.4", "1.37.0", "1.38.0")] == [
        "immutable",
        *["field cannot be modified once set"] * 2,
    ]


@pytest.mark.parametrize(
    "name", ["untimed-allocation-is-refused", "tolerations-unlimited", "incomplete-pool-blocks-other-nodes"]
)
def test_bugs_that_are_still_in_1_37_are_excused_there(name):
    assert known_bugs()[name].affects(planned("default", "1.37.0", [])[0].spec)


def test_the_older_end_of_an_upgrade_supplies_the_kubelet_that_is_one_behind():
    older = dict.fromkeys(COMPONENTS, Version.parse("1.35.6"))

    kubelets = [str(each.spec.versions["kubelet"]) for each in planned("skew", "1.36.2", [], older=older)]

    assert kubelets == ["v1.35.6", "v1.34.3", "v1.33.4"]
