"""Settings as YAML, in which numbers mean what they look like and no name may appear twice."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES, MAX_VALUES = 2**22, 10**6

_TAG = "tag:yaml.org,2002:"
_WHOLE = re.compile(r"[-+]?\d[\d_]*$")
_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


class _Resolver(yaml.resolver.Resolver):
    """YAML 1.1 takes 3e-4 and 09 for text, 1:30 for 90, and 2024-01-31 for a date."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if _WHOLE.match(value):
            return _TAG + "int"
        if _EXPONENT_FORM.match(value):
            return _TAG + "float"
        return _TAG + "str" if ":" in value or tag == _TAG + "timestamp" else tag


class _Dumper(_Resolver, yaml.SafeDumper):
    pass


class _Loader(_Resolver, yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        if _count_values(node, {}) > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds more than {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_whole_number(self, node: yaml.ScalarNode) -> int:
        """010 is ten, where YAML 1.1 reads it as octal."""
        return int(node.value.replace("_", "")) if _WHOLE.match(node.value) else self.construct_yaml_int(node)


_Loader.add_constructor(_TAG + "int", _Loader.construct_whole_number)


def _count_values(node: yaml.Node, counts: dict[int, int]) -> int:
    """With each alias written out, so that a few lines cannot stand for billions of values."""
    if id(node) not in counts:
        parts = [part for pair in node.value for part in pair] if isinstance(node, yaml.MappingNode) else node.value
        counts[id(node)] = 1 if isinstance(node, yaml.ScalarNode) else sum(_count_values(x, counts) for x in parts) + 1
    return counts[id(node)]


def parse(text: str | bytes, source: str) -> Any:
    """The value that some YAML spells. ``source`` names it in the error."""
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise ValueError(f"{source} is nested too deeply, or holds itself.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}," if mark and isinstance(text, bytes) else ""
        raise ValueError(f"{source}{place} is not valid YAML: {getattr(error, 'problem', error)}.") from error


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML file."""
    with Path(path).open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, which is the limit for settings.")
    content = parse(text, str(path))
    if not isinstance(content, dict | None):
        raise ValueError(f"{path} must hold lines of the form 'name: value', not a {type(content).__name__}.")
    return content or {}


def dump(value: Any) -> str:
    """The text that ``parse`` reads as ``value``."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
