from functools import partial

import pytest
import torch

from rainbowx.device.backends import CudaBackend, open_backend
from tests.device.doubles import rehearsed_cuda


@pytest.fixture(params=["rehearsal", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """Opens a `CudaBackend`, with graphs or without."""
    if request.param == "cuda":
        yield partial(open_backend, "cuda")
    else:
        with rehearsed_cuda():
            yield lambda graphs=True: CudaBackend(torch.device("cpu"), graphs)
