"""From Keras: trains a small Conv1D network to tell three tones apart, and converts it to int8.

It needs tensorflow, and writes model.tflite, input.npy and labels.npy into the folder given.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

keras, folder = tf.keras, Path(sys.argv[1])
keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
labels = random.integers(3, size=1100)
phases = np.arange(64) * 0.4 * (1 + labels[:, None]) + random.uniform(0, 7, (len(labels), 1))
waves = (np.sin(phases) + random.normal(0, 0.5, phases.shape))[..., None].astype(np.float32)

layers = [keras.Input((64, 1))]
for channels, dilation in ((8, 1), (16, 2)):
    layers.append(keras.layers.Conv1D(channels, 5, padding="causal", dilation_rate=dilation))
    layers += [keras.layers.BatchNormalization(momentum=0.8), keras.layers.ReLU()]
    layers.append(keras.layers.MaxPooling1D())
layers += [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(3, activation="softmax")]
model = keras.Sequential(layers)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(waves[100:], labels[100:], epochs=8, verbose=0)

converter = tf.lite.TFLiteConverter.from_keras_model(model)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([wave[None]] for wave in waves[100:200])
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
folder.mkdir(parents=True, exist_ok=True)
(folder / "model.tflite").write_bytes(converter.convert())
np.save(folder / "input.npy", waves[:100])
np.save(folder / "labels.npy", labels[:100])
