import pytest
from support.browser import chromium


@pytest.fixture(scope="module")
def opened():
    with chromium() as open_page:
        yield open_page
