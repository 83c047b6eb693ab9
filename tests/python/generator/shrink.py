"""Makes a failing program smaller."""

import re
from dataclasses import replace


def indentation(line):
    return len(line) - len(line.lstrip())


def without_statement(lines, start):
    """The lines less the statement at `start`, and less all that it holds."""
    end = start + 1
    while end < len(lines) and indentation(lines[end]) > indentation(lines[start]):
        end += 1
    return lines[:start] + lines[end:]


def with_body(program, body):
    names = set(re.findall(r"[A-Za-z]+\d+", "\n".join(body)))
    return replace(program, body=body, tensors=[tensor for tensor in program.tensors if tensor.name in names])


def shrink(program, still_fails):
    """Drops statements, last first, for as long as `still_fails` holds of what is left."""
    size = None
    while size != len(program.body):
        size = len(program.body)
        for start in reversed(range(size)):
            smaller = with_body(program, without_statement(program.body, start))
            if still_fails(smaller):
                program = smaller
    return program
