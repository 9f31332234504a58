import pytest

from tests.hl7v2 import FEED


@pytest.fixture
def fed(hospital):
    """Makes a hospital that has a feed and a pager, and polls it once."""

    def make(*ward, feed=(), **settings):
        return hospital(*ward, feed=FEED | dict(feed), paging=True, **settings).run()

    return make
