import pytest

import jaxlm
from tests.helpers import LANGUAGE_MODELS


@pytest.fixture(scope="session", params=LANGUAGE_MODELS)
def model(request, trained):
    return jaxlm.load(trained(request.param))
