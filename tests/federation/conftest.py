import pytest


@pytest.fixture(scope="module")
def federate(start_module_site):
    """Starts a site whose first resource, `all`, federates the given factories, and has a remote for each."""

    def start(factories, **limits):
        sites = {factory.partition("/ogsa/")[0] for factory in factories.values()}
        remotes = {f"site{number}": {"url": url} for number, url in enumerate(sorted(sites))}
        return start_module_site(resources={"all": {"federates": factories}}, remotes=remotes, **limits)

    return start
