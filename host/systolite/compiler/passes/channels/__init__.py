"""Passes that change which channels a tensor holds, and in what order. A channel is a place along
a tensor's last axis.

============  ==================================================================
``links``     how each layer's channels come from those of its inputs
``layout``    rewrites layers for tensors that hold other channels
``bounds``    the lowest and highest value of each channel, over all inputs
``dead``      removes the channels that are constant, or that nothing reads
``shuffles``  leaves shuffled channels where they lie, and reorders weights
============  ==================================================================
"""
