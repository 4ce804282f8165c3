"""Networks in the shapes of YOLOv8n and MobileNetV3-small, all int8, with random weights."""

from converted import Net
from tflite_writer import Tensor


def yolov8n(net: Net, classes: int = 80) -> list[Tensor]:
    """Up to each of the three heads' box bins and class scores, before they are decoded."""

    def conv(x: Tensor, channels: int, kernel: int = 1, stride: int = 1) -> Tensor:
        if stride > 1:  # PyTorch pads both sides, which SAME does not.
            x = net.conv(net.pad(x, 1, 1), channels, kernel, stride, padding="VALID")
        else:
            x = net.conv(x, channels, kernel)
        return net.multiply(x, net.logistic(x))

    def c2f(x: Tensor, channels: int, repeats: int = 1, *, shortcut: bool = False) -> Tensor:
        both, half = conv(x, channels), channels // 2
        parts = [net.channels(both, 0, half), net.channels(both, half, channels)]
        for _ in range(repeats):
            branch = conv(conv(parts[-1], half, 3), half, 3)
            parts.append(net.add(parts[-1], branch) if shortcut else branch)
        return conv(net.concatenate(*parts), channels)

    def sppf(x: Tensor) -> Tensor:
        parts = [conv(x, 128)]
        for _ in range(3):
            parts.append(net.max_pool(parts[-1], 5, 1))
        return conv(net.concatenate(*parts), 256)

    def head(x: Tensor) -> Tensor:
        branches = (net.conv(conv(conv(x, n, 3), n, 3), n) for n in (64, classes))
        return net.concatenate(*branches)

    x, stages = conv(net.image, 16, 3, 2), []
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        stages.append(x := c2f(conv(x, channels, 3, 2), channels, repeats, shortcut=True))
    top = sppf(x)
    middle = c2f(net.concatenate(net.doubled(top), stages[2]), 128)
    fine = c2f(net.concatenate(net.doubled(middle), stages[1]), 64)
    medium = c2f(net.concatenate(conv(fine, 64, 3, 2), middle), 128)
    coarse = c2f(net.concatenate(conv(medium, 128, 3, 2), top), 256)
    return [head(x) for x in (fine, medium, coarse)]


_V3_SMALL = (
    # Kernel, expanded channels, output channels, squeezed channels, hard swish, stride
    (3, 16, 16, 8, False, 2),
    (3, 72, 24, 0, False, 2),
    (3, 88, 24, 0, False, 1),
    (5, 96, 40, 24, True, 2),
    (5, 240, 40, 64, True, 1),
    (5, 240, 40, 64, True, 1),
    (5, 120, 48, 32, True, 1),
    (5, 144, 48, 40, True, 1),
    (5, 288, 96, 72, True, 2),
    (5, 576, 96, 144, True, 1),
    (5, 576, 96, 144, True, 1),
)


def mobilenetv3_small(net: Net) -> list[Tensor]:
    """As Keras has it: a rescaling first, PAD before a stride, and 1×1 layers for the gates."""
    x = net.add(net.multiply(net.image, net.constant(2)), net.constant(-1))
    x = net.hard_swish(net.conv(x, 16, 3, 2))
    for kernel, expanded, channels, squeezed, swish, stride in _V3_SMALL:
        y, relu = x, "NONE" if swish else "RELU"
        activated = net.hard_swish if swish else lambda y: y
        if expanded != x.shape[3]:
            y = activated(net.conv(y, expanded, activation=relu))
        if stride > 1:
            y = net.pad(y, kernel // 2 - 1 + y.shape[1] % 2, kernel // 2)
        y = activated(net.depthwise(y, kernel, stride, relu, "VALID" if stride > 1 else "SAME"))
        if squeezed:
            gate = net.conv(net.conv(net.mean(y), squeezed, activation="RELU"), expanded)
            y = net.multiply(y, net.hard_sigmoid(gate))
        y = net.conv(y, channels)
        x = net.add(x, y) if y.shape == x.shape else y
    x = net.mean(net.hard_swish(net.conv(x, 576)))
    x = net.conv(net.hard_swish(net.conv(x, 1024)), 1000)
    return [net.softmax(net.reshape(x, 1, -1))]
