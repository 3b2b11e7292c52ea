import pytest
import torch


@pytest.fixture(autouse=True)
def _several_threads():
    """The kernels divide their work among threads, which one thread would leave untested."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(2, before))
    yield
    torch.set_num_threads(before)
