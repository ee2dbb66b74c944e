"""The function that Python calls: it checks and unboxes the arguments, and releases the GIL.

    PyObject *call_kernel(PyObject *arguments, PyTypeObject *ndarray, Py_ssize_t header_size)

It returns `arguments` itself if they do not have the declared types, and `ndarray` if a bounds
check fails. It uses only CPython's stable ABI and the struct layout of NumPy 2, and needs nothing
from Numba at run time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import arrayobj

from nearkin.kernels.loader import ENTRY_POINT_NAME
from nearkin.kernels.signatures import ArrayType, ParameterType, TupleType

_I8, _I32, _I64, _POINTER = ir.IntType(8), ir.IntType(32), ir.IntType(64), cgutils.voidptr_t
# After the PyObject header: data, nd, dimensions, strides, base, descr, flags.
_ARRAY_STRUCT = ir.LiteralStructType([_POINTER, _I32, *[_POINTER] * 4, _I32])
# After the PyObject header: typeobj, kind, type, byteorder, a spare byte, type_num, flags, elsize.
_DTYPE_STRUCT = ir.LiteralStructType([_POINTER, *[_I8] * 4, _I32, _I64, _I64])
_C_CONTIGUOUS = 1
_SCALAR_TYPES = {int: types.int64, float: types.float64, bool: types.boolean}


def to_numba_type(declared: ParameterType) -> Any:
    if isinstance(declared, TupleType):
        return types.BaseTuple.from_types([*map(to_numba_type, declared.fields)], declared.cls)
    if isinstance(declared, ArrayType):
        return types.Array(getattr(types, str(declared.dtype)), declared.ndim, "C")
    return _SCALAR_TYPES[declared]


class EntryPointBuilder:
    """Emits the entry point of one compiled function into `module`."""

    def __init__(self, context: Any) -> None:
        self._context, self.module = context, context.create_module("entry_point")
        signature = ir.FunctionType(_POINTER, [_POINTER, _POINTER, _I64])
        function = ir.Function(self.module, signature, ENTRY_POINT_NAME)
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._api = context.get_python_api(self._builder)
        self._arguments, self._ndarray, self._header_size = function.args

    def emit(self, compiled: Any, constant: Any, parameters: list[ParameterType]) -> None:
        """`constant` is the compile-time first argument, or None if the kernel has none."""
        context, builder, api = self._context, self._builder, self._api
        signature, values = compiled.signature, []
        if constant is not None:
            values.append(context.get_constant_generic(builder, signature.args[0], constant))
        values += self._unbox_items(self._arguments, parameters, len(values))
        self._require(cgutils.is_null(builder, api.err_occurred()), 1)  # From converting a scalar.

        thread_state = api.save_thread()
        status, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, signature, values
        )
        api.restore_thread(thread_state)
        with cgutils.if_unlikely(builder, status.is_error):
            # No exception is set here, because importing Numba redefines the PyExc_ symbols.
            api.incref(self._ndarray)
            builder.ret(self._ndarray)
        builder.ret(api.from_native_return(signature.return_type, result, None))

    def _require(self, actual: Any, expected: int) -> None:
        """Return the mismatch marker from the entry point unless `actual == expected`."""
        builder = self._builder
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", actual, actual.type(expected))):
            self._api.err_clear()
            self._api.incref(self._arguments)
            builder.ret(self._arguments)

    def _load_fields(self, pointer: Any, aggregate: Any, offset: Any = 0) -> list[Any]:
        address = cgutils.pointer_add(self._builder, pointer, offset, aggregate.as_pointer())
        return cgutils.unpack_tuple(self._builder, self._builder.load(address), len(aggregate))

    def _unbox_items(
        self, pointer: Any, declared: Sequence[ParameterType], start: int
    ) -> list[Any]:
        """Unbox a tuple's items from `start`. PyArg_ParseTuple would take a microsecond longer."""
        self._require(self._api.tuple_size(pointer), start + len(declared))
        return [
            self._unbox(item_type, self._api.tuple_getitem(pointer, index))
            for index, item_type in enumerate(declared, start)
        ]

    def _unbox(self, declared: ParameterType, pointer: Any) -> Any:
        builder, api = self._builder, self._api
        if isinstance(declared, TupleType):
            fields = self._unbox_items(pointer, declared.fields, 0)
            return self._context.make_tuple(builder, to_numba_type(declared), fields)
        if isinstance(declared, ArrayType):
            return self._unbox_array(declared, pointer)
        if declared is bool:
            return builder.icmp_signed(">", api.object_istrue(pointer), _I32(0))
        return api.long_as_longlong(pointer) if declared is int else api.float_as_double(pointer)

    def _unbox_array(self, declared: ArrayType, value: Any) -> Any:
        builder, dtype = self._builder, np.dtype(str(declared.dtype))
        signature = ir.FunctionType(_I32, [_POINTER, _POINTER])
        is_instance = cgutils.get_or_insert_function(self.module, signature, "PyObject_IsInstance")
        self._require(builder.call(is_instance, [value, self._ndarray]), 1)
        fields = self._load_fields(value, _ARRAY_STRUCT, self._header_size)
        data, ndim, shape, _, _, descriptor, flags = fields
        fields = self._load_fields(descriptor, _DTYPE_STRUCT, self._header_size)
        _, kind, _, byte_order, *_, itemsize = fields
        # One branch for each array keeps the entry point quick to compile.
        matches = builder.icmp_signed("!=", byte_order, _I8(ord(">")))
        for actual, expected in [
            (builder.and_(flags, _I32(_C_CONTIGUOUS)), _C_CONTIGUOUS),
            (kind, ord(dtype.kind)),
            (itemsize, dtype.itemsize),
            (ndim, declared.ndim),
        ]:
            matches = builder.and_(
                matches, builder.icmp_signed("==", actual, actual.type(expected))
            )
        self._require(matches, 1)
        shape = self._load_fields(shape, ir.ArrayType(_I64, declared.ndim))
        strides = [_I64(dtype.itemsize)]
        for length in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array = self._context.make_array(to_numba_type(declared))(self._context, builder)
        data = builder.bitcast(data, array.data.type)
        arrayobj.populate_array(array, data, shape, strides, dtype.itemsize, None)
        return array._getvalue()
