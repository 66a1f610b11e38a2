"""Schemas for answers that even a rambling model finishes."""

SUMMARY = {
    "type": "object",
    "properties": {"summary": {"type": "string", "maxLength": 24}},
    "required": ["summary"],
    "additionalProperties": False,
}


def answer_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def short_schema(rng, depth=2):
    low = rng.randint(-50, 50)
    leaves = [
        {"type": "boolean"},
        {"type": "integer", "minimum": low, "maximum": low + rng.randint(0, 200)},
        {"type": "string", "minLength": 2, "maxLength": 8},
        {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{2}$"},
        {"type": "string", "format": "date"},
        {"enum": ["ebb", "flood 🌊", 3, None]},
    ]
    if not depth:
        return rng.choice(leaves)
    parts = [short_schema(rng, rng.randrange(depth)) for _ in range(2)]
    properties = dict(zip(("a", "b"), parts, strict=True))
    return rng.choice(
        [
            {"type": "object", "properties": properties, "required": ["b"], "additionalProperties": False},
            {"type": "array", "items": parts[0], "minItems": 1, "maxItems": 2},
            {"anyOf": parts},
        ]
    )
