"""Writing a model's parameters and fitted attributes as a model file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from gputree.serialization.atomic import write_atomically
from gputree.serialization.codec import Encoder
from gputree.serialization.container import pack_container


def encode_fitted(state: Mapping[str, Any], encoder: Encoder) -> dict[str, Any]:
    return {name: encoder.encode(state[name]) for name in sorted(state)}


def write_model_file(
    path: str | os.PathLike[str], name: str, parameters: Mapping[str, Any], state: Mapping[str, Any]
) -> None:
    """Write a model of the class `name`. Only `parameters` may hold unsupported objects."""
    encoder = Encoder()
    fitted = encode_fitted(state, encoder)
    if encoder.unsupported_objects:
        type_name = type(encoder.unsupported_objects[0]).__name__
        raise TypeError(
            f"A model file cannot hold the {type_name} among this "
            "model's labels or attributes. Use text, numbers or dates, or pickle the model."
        )
    encoded_parameters = {key: encoder.encode(value) for key, value in parameters.items()}
    document = {"estimator": name, "parameters": encoded_parameters, "fitted": fitted}
    with write_atomically(path) as file:
        file.write(pack_container(document, encoder.arrays))
