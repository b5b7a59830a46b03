"""Deep merging of settings."""

from collections.abc import Iterable
from typing import Any

Tree = dict[Any, Any]


def flag_name(key: object) -> str:
    """`--max_num_seqs` and `max-num-seqs` are one flag."""
    return str(key).lstrip("-").replace("_", "-")


def merge(under: Tree, over: Tree, flags: bool = False) -> Tree:
    """Mappings merge and all else is replaced, nulls included. Neither input changes."""
    merged = dict(under)
    spelled = {flag_name(key): key for key in under} if flags else {}
    for key, value in over.items():
        if spelled and (other := spelled.get(flag_name(key), key)) != key and other in merged:
            merged[key] = merged.pop(other)
        if isinstance(value, dict) and isinstance(merged.get(key), dict):
            value = merge(merged[key], value, flags=key == "args")
        merged[key] = value
    return merged


def nest(path: Iterable[Any], value: Any) -> Any:
    for key in reversed(list(path)):
        value = {key: value}
    return value


def dig(tree: Any, path: Iterable[Any], default: Any = None) -> Any:
    for key in path:
        if not isinstance(tree, dict) or key not in tree:
            return default
        tree = tree[key]
    return tree
