import time

import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.config.lanes import load_lane, shipped_lanes

GOOD = 'kubernetes = "1.30"\n[[clusters]]\nareas = ["claims"]\ngates.DRAAdminAccess = true\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        (tmp_path / "mine.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_lane(str(tmp_path / "mine.toml"))

    return write_and_load


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + GOOD, GOOD.replace("\n", "\r\n"), GOOD.replace('"1.30"', "1.30"), f"# A comment\n{GOOD}\n\n"],
    ids=["bom", "crlf", "number", "comment"],
)
def test_a_file_as_people_save_it_reads_the_same(load, content):
    plain, saved = load(GOOD), load(content)

    assert (saved.file, saved.sha256) == (plain.file, plain.sha256)
    assert str(saved.file.kubernetes) == "v1.30.3"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("areas", "aeras", r"clusters\[0\]: unknown key 'aeras'; did you mean 'areas'"),
        ("DRAAdminAccess", "DRAAdminAcess", r"clusters\[0\].gates.DRAAdminAcess: .*did you mean 'DRAAdminAccess'"),
        ("claims", "claim", r"clusters\[0\].areas\[0\]: .*did you mean 'claims'"),
        ("gates.", "component_gates.kublet.", "did you mean 'kubelet'"),
        ('"1.30"', '"1.3"', "kubernetes: .*cannot be had"),
        ('"1.30"', "1.30.3", "line 1.*need quotes"),
        ("areas =", "areas\u00a0=", "line 3.*no-break space"),
        ('"1.30"', "\u201c1.30\u201d", "line 1.*left double quotation mark"),
        ("kubernetes", "```toml\nkubernetes", "Markdown fence"),
        ("true", '"yes"', "DRAAdminAccess: Input should be a valid boolean"),
        ("[[clusters]]", "format = 2\n[[clusters]]", "format: Input should be 1"),
        ("areas", 'only = ["slwo"]\nareas', "did you mean 'slow'"),
        ("areas", 'name = "../x"\nareas', "should look like"),
    ],
)
def test_a_mistake_is_told_with_file_key_and_suggestion(load, old, new, complaint):
    with pytest.raises(UsageError, match=f"mine.toml: .*{complaint}"):
        load(GOOD.replace(old, new))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (GOOD.encode("utf-16"), "save it as UTF-8"),
        (GOOD.encode("utf-16-le"), "save it as UTF-8"),
        (GOOD + "#\n" * 200_000, "limit of 256 KiB"),
        ("a = " + "[\n" * 5000 + "]\n" * 5000, "limit of 16 levels"),
        ("a." * 40 + "b = 1", "limit of 16 levels"),
        ("a." * 100_000 + "b = 1", "limit of 4096 characters"),
        ("", "clusters: Field required"),
    ],
    ids=["utf-16", "utf-16-no-bom", "large", "deep-array", "deep-key", "long-line", "empty"],
)
def test_an_unreadable_or_huge_file_is_refused_with_the_cause(load, content, complaint):
    began = time.process_time()

    with pytest.raises(UsageError, match=complaint):
        load(content)

    assert time.process_time() - began < 5


def test_a_lane_that_demands_less_has_another_digest(load):
    assert load(GOOD).sha256 != load(GOOD + 'without = ["alone"]\n').sha256


def test_every_test_belongs_to_a_shipped_lane(catalogue):
    lanes = shipped_lanes()

    assert [
        t.id for t in catalogue if not any(t.belongs_on(c, lane) for lane in lanes for c in lane.file.clusters)
    ] == []
