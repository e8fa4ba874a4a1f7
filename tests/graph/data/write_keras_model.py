"""Run by an interpreter with TensorFlow, this writes keras_model.npz: a frozen model, an input, and its results."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

keras.utils.set_random_seed(0)
images = keras.Input((None, None, 3))
x = layers.BatchNormalization()(layers.Conv2D(4, 3, 2, "same", activation="swish")(images))
x = layers.UpSampling2D()(layers.SeparableConv2D(4, 3, padding="same")(layers.MaxPool2D(3, 2, "same")(x)))
x = layers.Reshape((-1, 4))(x)
x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
model = keras.Model(images, layers.Dense(2, "gelu")(layers.GlobalAveragePooling1D()(x)))

function = tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec(images.shape, name="x"))
values = tf.random.normal((2, 7, 6, 3))
with tf.GradientTape() as tape:
    tape.watch(values)
    results = model(values)
np.savez_compressed(
    Path(__file__).with_name("keras_model.npz"),
    graph_def=np.frombuffer(convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString(), "u1"),
    x=values,
    y=results,
    gradient=tape.gradient(results, values),
    weights=len(model.trainable_weights),
)
