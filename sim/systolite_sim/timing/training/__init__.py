"""When a training core issues each bundle, alone or in a pod."""
