import pytest
import torch


@pytest.fixture(autouse=True)
def seed_and_threads():
    torch.manual_seed(0)
    yield
    torch.set_num_threads(1)
