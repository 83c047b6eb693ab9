"""Calls of the user's own device code, and debugging aids."""

from . import dtypes
from ._trace import builder, refuse, require_trace
from .values import Element, Expr, Region, Storage, handle_of, selection_of


def import_source(source: str | None) -> None:
    """Adds CUDA source to this launch, or, outside a launch, to all later ones."""
    require_trace("T.import_source").builder.import_source(source or "")


def address_of(target: object) -> Expr:
    """The address of a buffer or an element, other than a fragment's."""
    return Expr(builder().address_of(selection_of(target, "an address")))


def access_ptr(target: object, access_type: str = "r", *extents: object) -> Expr:
    """The address of a buffer or an element. The whole buffer counts as read and written, whatever is declared."""
    if access_type not in ("r", "w", "rw"):
        refuse(f'T.access_ptr: the access must be "r", "w" or "rw", but is {access_type!r}')
    return address_of(target)


def call_extern(*args: object, dtype: object = None) -> Expr:
    """`T.call_extern(dtype, name, *args)`, or `T.call_extern(name, *args, dtype=dtype)`."""
    if dtype is None and args:
        dtype, args = args[0], args[1:]
    if not args or not isinstance(args[0], str):
        refuse("T.call_extern needs a result type and a function's name, as in T.call_extern(dtype, name, *args)")
    code = dtypes.dtype("handle" if dtype in ("void", "") else dtype).code
    operands = [handle_of(address_of(arg.buffer) if isinstance(arg, Storage) else arg) for arg in args[1:]]
    return Expr(builder().extern_call(code, args[0], operands))


def evaluate(value: object) -> None:
    """Runs the extern calls in `value`, as a statement of only `value` does."""
    if isinstance(value, Expr):
        builder().discard(value.handle)


def device_assert(condition: object, msg: str = "") -> None:
    """Stops the kernel with `msg` unless `condition` holds."""
    builder().require_launch("T.device_assert")
    builder().check(handle_of(condition), str(msg) or "T.device_assert failed")


def print(obj: object = None, msg: str = "") -> None:
    """Each thread that gets here prints a scalar or a text; the elements of a tile are printed once each."""
    prefix = f"{msg} " if msg else ""
    if isinstance(obj, Region):
        builder().print_region(obj.selection, str(msg))
    elif obj is None or isinstance(obj, str):
        builder().print_values([(prefix + (obj or "")).rstrip()], [])
    else:
        label = f"{obj.selection.name} = " if isinstance(obj, Element) and not msg else prefix
        builder().print_values([label, ""], [handle_of(obj)])
