"""Each layer's label, which starts with its class, its arguments, and its inputs."""

from typing import Any

import numpy as np

from comparison.arrays import floats, ints

ROWS, SEQUENCE, IMAGE = floats(3, 4), floats(2, 5, 4), floats(2, 6, 6, 4)
BY_RANK = {1: SEQUENCE, 2: IMAGE, 3: floats(2, 4, 4, 4, 2)}
PHOTO = floats(2, 8, 8, 3, low=0, high=255)
WORDS = np.array([[b"to"], [b"be"], [b"or"], [b"be"]])
SENTENCES = np.array([b"To be, or not to be", "d\u00e9j\u00e0 vu!".encode()])
FIRST = {"data_format": "channels_first"}
WINDOW = {"filters": 4, "kernel_size": 2}

RANDOM_IMAGE_LAYERS: dict[str, dict[str, Any]] = {
    "RandomBrightness": {"factor": 0.3},
    "RandomContrast": {"factor": 0.3},
    "RandomCrop": {"height": 5, "width": 4},
    "RandomFlip": {},
    "RandomRotation": {"factor": 0.3},
    "RandomTranslation": {"height_factor": 0.2, "width_factor": 0.2, "fill_mode": "wrap"},
    "RandomZoom": {"height_factor": 0.3, "interpolation": "nearest"},
    "RandomHeight": {"factor": 0.3},
    "RandomWidth": {"factor": 0.3},
    "RandomHue": {"factor": 0.3},
    "RandomSaturation": {"factor": 0.3},
    "RandomSharpness": {"factor": 0.3},
    "RandomShear": {"x_factor": 0.3},
    "RandomGrayscale": {},
    "RandomInvert": {},
    "RandomErasing": {},
    "RandomGaussianBlur": {},
    "RandomPerspective": {},
    "RandomElasticTransform": {},
    "RandomPosterization": {"factor": 4},
    "RandomColorDegeneration": {"factor": 0.3},
    "RandomColorJitter": {"brightness_factor": 0.2, "hue_factor": 0.2},
    "Solarization": {"threshold_factor": 0.5},
    "MixUp": {},
    "CutMix": {},
}
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh
    log_sigmoid log_softmax mish relu6 selu sigmoid soft_shrink softplus softsign sparse_plus
    sparsemax squareplus swish tanh_shrink"""

LAYERS: list[tuple[Any, ...]] = [
    *[(name, {**options, "seed": 1}, PHOTO) for name, options in RANDOM_IMAGE_LAYERS.items()],
    ("AutoContrast", {}, PHOTO),
    ("Equalization", {}, PHOTO),
    ("CenterCrop", {"height": 4, "width": 5}, PHOTO),
    ("Rescaling", {"scale": 0.1, "offset": 1}, PHOTO),
    *[
        (f"Resizing_{method}", {"height": 5, "width": 11, "interpolation": method}, IMAGE)
        for method in ("bilinear", "nearest", "bicubic", "lanczos3", "area")
    ],
    ("MelSpectrogram", {"fft_length": 32, "sequence_stride": 16, "num_mel_bins": 4}, floats(2, 96)),
    ("STFTSpectrogram", {"frame_length": 16, "frame_step": 8}, floats(2, 48, 1)),
    ("TextVectorization", {"ngrams": 2}, SENTENCES),
    ("TextVectorization_tf_idf", {"output_mode": "tf_idf"}, SENTENCES),
    ("TextVectorization_characters", {"split": "character", "output_sequence_length": 12}, SENTENCES),
    ("StringLookup", {"num_oov_indices": 2, "max_tokens": 4}, WORDS),
    ("StringLookup_multi_hot", {"output_mode": "multi_hot"}, WORDS),
    ("IntegerLookup", {"output_mode": "count"}, ints(3, 4)),
    ("Hashing", {"num_bins": 7}, WORDS),
    ("Hashing_salted", {"num_bins": 7, "salt": 3}, ints(3, 2)),
    ("HashedCrossing", {"num_bins": 7}, WORDS, ints(4, 1)),
    ("CategoryEncoding", {"num_tokens": 5}, ints(3, 2)),
    ("Discretization", {"bin_boundaries": [-0.5, 0.0, 0.5]}, ROWS),
    ("Normalization", {}, ROWS),
    ("Embedding", {"input_dim": 5, "output_dim": 3, "mask_zero": True}, ints(2, 4)),
    ("Dense", {"units": 3, "activation": "relu"}, SEQUENCE),
    ("EinsumDense", {"equation": "abc,cde->abde", "output_shape": (5, 2, 3), "bias_axes": "e"}, SEQUENCE),
    *[(f"Activation_{name}", {"activation": name}, ROWS * 4) for name in ACTIVATIONS.split()],
    *[
        (name, {}, SEQUENCE)
        for name in ("ELU", "LeakyReLU", "PReLU", "ThresholdedReLU", "Identity", "Masking")
    ],
    ("ReLU", {"max_value": 0.5, "negative_slope": 0.1, "threshold": 0.1}, ROWS),
    ("Softmax", {"axis": 1}, SEQUENCE),
    ("Flatten", FIRST, IMAGE),
    ("Reshape", {"target_shape": (-1, 2)}, SEQUENCE),
    ("Permute", {"dims": (2, 1)}, SEQUENCE),
    ("RepeatVector", {"n": 2}, ROWS),
    ("ActivityRegularization", {"l1": 0.1}, ROWS),
    *[(name, {"rate": 0.3, "seed": 1}, ROWS) for name in ("Dropout", "AlphaDropout", "GaussianDropout")],
    ("GaussianNoise", {"stddev": 0.3, "seed": 1}, ROWS),
    *[(f"{kind}Normalization", {}, IMAGE) for kind in ("Batch", "Layer", "Unit", "RMS")],
    ("BatchNormalization_first", {"axis": 1}, IMAGE),
    ("GroupNormalization", {"groups": 2}, IMAGE),
    ("SpectralNormalization", lambda keras: {"layer": keras.layers.Dense(3)}, ROWS),
    *[
        (name, {}, SEQUENCE, floats(2, 5, 4))
        for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
    ],
    *[(name, {}, SEQUENCE, floats(2, 5, 4)) for name in ("Attention", "AdditiveAttention")],
    ("Dot", {"axes": 2, "normalize": True}, SEQUENCE, floats(2, 5, 4)),
    ("MultiHeadAttention", {"num_heads": 2, "key_dim": 3}, SEQUENCE, SEQUENCE),
    (
        "GroupQueryAttention",
        {"head_dim": 2, "num_query_heads": 4, "num_key_value_heads": 2},
        SEQUENCE,
        SEQUENCE,
    ),
    ("SimpleRNN", {"units": 3, "go_backwards": True}, SEQUENCE),
    ("GRU", {"units": 3, "return_sequences": True}, SEQUENCE),
    ("Bidirectional", lambda keras: {"layer": keras.layers.LSTM(2, return_state=True)}, SEQUENCE),
    ("RNN", lambda keras: {"cell": [keras.layers.GRUCell(2), keras.layers.LSTMCell(2)]}, SEQUENCE),
    ("TimeDistributed", lambda keras: {"layer": keras.layers.Dense(2)}, SEQUENCE),
    ("ConvLSTM1D", WINDOW, IMAGE),
    ("ConvLSTM2D", WINDOW, BY_RANK[3]),
    ("ConvLSTM3D", WINDOW, floats(1, 2, 3, 3, 3, 2)),
    ("Conv2D_dilated", {**WINDOW, "dilation_rate": 2, "padding": "same"}, IMAGE),
    ("Conv2D_grouped", {**WINDOW, "groups": 2}, IMAGE),
    ("Conv1D_causal", {**WINDOW, "dilation_rate": 2, "padding": "causal"}, SEQUENCE),
    ("UpSampling2D_bilinear", {"interpolation": "bilinear"}, IMAGE),
    ("Dense_bfloat16", {"units": 3, "activation": "gelu", "dtype": "mixed_bfloat16"}, ROWS),
    ("Conv2D_float16", {**WINDOW, "activation": "relu", "dtype": "mixed_float16"}, IMAGE),
    ("Conv2D_float64", {**WINDOW, "dtype": "float64"}, IMAGE),
]
for rank, data in BY_RANK.items():
    for suffix, layout in ("", {}), ("_first", FIRST):
        LAYERS += [
            (f"Conv{rank}D{suffix}", {**WINDOW, **layout, "strides": 2, "padding": "same"}, data),
            (f"Conv{rank}DTranspose{suffix}", {**WINDOW, **layout, "strides": 2}, data),
            (f"SeparableConv{rank}D{suffix}", {**WINDOW, **layout}, data),
            (f"DepthwiseConv{rank}D{suffix}", {"kernel_size": 2, "depth_multiplier": 2, **layout}, data),
            (f"MaxPooling{rank}D{suffix}", {"pool_size": 2, **layout}, data),
            (f"AveragePooling{rank}D{suffix}", {"pool_size": 3, "padding": "same", **layout}, data),
        ]
    LAYERS += [
        (f"LocallyConnected{rank}D", WINDOW, data),
        (f"SpatialDropout{rank}D", {"rate": 0.4, "seed": 1}, data),
        *[
            (f"{kind}{rank}D", {}, data)
            for kind in ("GlobalMaxPooling", "GlobalAveragePooling", "UpSampling", "ZeroPadding", "Cropping")
        ],
    ]
