pytest_plugins = ["dra_conformance.plugin"]
