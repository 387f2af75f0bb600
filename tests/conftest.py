import pytest

from aotxla.stages import verifying


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """Tests neither read nor fill the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AOTXLA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def verified_stages():
    with verifying():
        yield
