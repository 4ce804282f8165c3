"""Changes to an ONNX model that leave its protobuf whole."""

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

from support.damage import odd_number
from systolite.importers.onnx.operators import READERS


def changed(data, rng):
    while True:
        model = onnx.load_model_from_string(data)
        try:
            for _ in range(rng.choice([1, 1, 2, 3])):
                rng.choice(_CHANGES)(model, rng)
            return model.SerializeToString()
        except (LookupError, OverflowError, TypeError, ValueError, onnx.defs.SchemaError):
            continue  # There was nothing to change, or the field cannot hold the value.


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _fields(child)


def _any_field(model, rng):
    """Each kind of field is as likely as any other. Text comes from another of its kind."""
    kinds = {}
    for message, field in _fields(model):
        kinds.setdefault(field.full_name, []).append((message, field.name))
    alike = rng.choice(list(kinds.values()))
    (message, name), (other, _) = rng.choice(alike), rng.choice(alike)
    old, others = getattr(message, name), getattr(other, name)
    if isinstance(old, Message) or rng.random() < 0.15:
        message.ClearField(name)
    elif isinstance(old, int | float):
        setattr(message, name, odd_number(old, rng))
    elif isinstance(old, str | bytes):
        setattr(message, name, others)
    elif isinstance(old[at := rng.randrange(len(old))], int | float) and rng.random() < 0.7:
        old[at] = odd_number(old[at], rng)
    elif rng.random() < 0.5:
        del old[at]
    else:
        old.append(rng.choice(others))


def _a_length_everywhere(model, rng):
    """The inputs still agree, and the other shapes are left to be worked out."""
    axes = [axis for each in model.graph.input for axis in each.type.tensor_type.shape.dim]
    old = rng.choice(axes).dim_value
    new = odd_number(old, rng)
    for axis in (axis for axis in axes if axis.dim_value == old):
        axis.dim_value = new


def _constant(model, rng):
    attributes = (each for node in model.graph.node for each in node.attribute)
    tensor = rng.choice([*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))])
    values, chance = numpy_helper.to_array(tensor).copy(), rng.random()
    if chance < 0.7:
        at = rng.randrange(values.size)
        values.flat[at] = odd_number(values.flat[at].item(), rng)
    elif chance < 0.9:
        shapes = [(), (0,), (1,), (2,), (values.size + 1,), (1, *values.shape), values.shape[::-1]]
        values = np.resize(values, rng.choice(shapes))
    else:
        values = values.astype(rng.choice(["?", "i1", "u1", "i2", "i4", "i8", "f2", "f4", "f8"]))
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _node(model, rng):
    """The conversions are most of a model's nodes, but each model has them."""
    nodes = list(model.graph.node)
    return rng.choices(nodes, [1 if "uantizeLinear" in n.op_type else 6 for n in nodes])[0]


def _attribute(model, rng):
    """Any that the operator may have, whether or not it has."""
    node = _node(model, rng)
    schema = onnx.defs.get_schema(node.op_type).attributes
    name = rng.choice(sorted(schema))
    old = next((each for each in node.attribute if each.name == name), None)
    listed = list(old.ints if old else []) or [1] * rng.choice([1, 2, 4])
    listed[rng.randrange(len(listed))] = odd_number(1, rng)
    values = {"INT": odd_number(1, rng), "FLOAT": odd_number(1.0, rng), "INTS": listed}
    new = onnx.helper.make_attribute(name, values[schema[name].type.name])
    (old or node.attribute.add()).CopyFrom(new)


def _operand(model, rng):
    node, other = _node(model, rng), rng.choice(model.graph.node)
    node.input[rng.randrange(len(node.input))] = rng.choice(["", *other.input, *other.output])


def _operator(model, rng):
    node = _node(model, rng)
    node.op_type = rng.choice(sorted(READERS))
    node.ClearField("attribute")


_CHANGES = [_any_field, _constant, _attribute] * 3 + [_a_length_everywhere, _operand, _operator] * 2
