from tests.support.kernels import FOR_GPUS, Net, ragged_steps, relative_error


async def test_local_layers_look_back_within_their_own_segment(device):
    net = Net()
    x = net.input(72)
    keys = net.local_conv(x, net.tensor("F32", 72, 5))
    graph = net.ending_in(net.local_attention(x, keys, x, net.tensor("F32", 6, 72, size=1.0), 24, 9.0))
    assert await relative_error(device, graph, ragged_steps((1, 4, 23), (9, 0, 2)), FOR_GPUS) < 1e-4
