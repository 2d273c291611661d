"""JSON Schemas that a user wrote."""

import json
from itertools import islice
from typing import Any

_PROBLEMS_SHOWN = 5


def schema_problem(schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"it is no JSON Schema: at {error.json_path}, {error.message}"
    return None


def problems_with(value: Any, schema: dict[str, Any]) -> str:
    """Empty where the value fits."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, a `$ref` to an address is never fetched.
    validator = validator_for(schema, Draft202012Validator)(schema, format_checker=FormatChecker(), registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _PROBLEMS_SHOWN))
    except Unresolvable as error:
        return f"the schema refers to {json.dumps(error.ref)}, which is not in it"
    except RecursionError:
        return "the schema refers to itself without end"
    return "; ".join(f"{'.'.join(map(str, e.absolute_path))}: {e.message[:300]}".removeprefix(": ") for e in errors)
