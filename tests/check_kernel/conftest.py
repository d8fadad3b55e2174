import functools

import pytest

from tests.check_kernel.table import native


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """For a language of the table, the function that launches its kernels."""

    @functools.cache
    def built(language):
        if language != "triton":
            return native.launcher(language, tmp_path_factory.mktemp(language))
        from tests.check_kernel.table import in_triton

        return in_triton.launch

    return built


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
