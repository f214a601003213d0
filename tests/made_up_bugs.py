"""A list of known bugs for tests of what reads one, which does not change with upstream."""

from dra_conformance.config.known_bugs import KnownBug


def _bug(name, harm, since, fixed=(), **fields):
    usual = {"title": f"Title of {name}", "link": f"https://bugs.test/{name}", "hits": f"Victims of {name}."}
    usual |= {"component": "kubelet", "failure": ["x"]}
    return name, KnownBug.model_validate(usual | {"harm": harm, "since": since, "fixed": list(fixed)} | fields)


BUGS = dict(
    [
        _bug("lax", "lax validation", "1.31", link="docs/known-bugs.md#lax"),
        _bug("patched", "stuck", "1.33", ["1.33.6", "1.34.4", "1.35.1", "1.36.0"]),
        _bug("late", "wrong report", "1.34", ["1.34.20", "1.35.0"]),
        _bug("gated", "isolation", "1.34", gates=["DRAConsumableCapacity"]),
        _bug("worst", "isolation", "1.29", ["1.36.0"], component="kube-scheduler"),
        _bug("gone", "crash", "1.31", ["1.33.9", "1.34.0"]),
        _bug("new", "crash", "1.36"),
        _bug("brief", "crash", "1.36", ["1.36.2", "1.37.0"]),
        _bug("classic", "stuck", "1.29", classic=True, component="kube-controller-manager"),
        _bug("taste", "stuck", "1.33", ["1.37.0"], opinion="Upstream declined it."),
    ]
)
