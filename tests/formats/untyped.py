"""What arguments read back as, in a form that writes every value as text."""

import json


def as_text(arguments, form):
    return {key: _text(_with_text_leaves(value) if form.has_elements else value) for key, value in arguments.items()}


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with_text_leaves(value):
    if isinstance(value, dict):
        members = {key: _with_text_leaves(member) for key, member in value.items()}
        return list(members.values()) if list(members) == ["item"] else members or ""
    return ([*map(_with_text_leaves, value)] or "") if isinstance(value, list) else _text(value)
