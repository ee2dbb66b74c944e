"""Compiling one kernel specialization to a self-contained object file.

Numba only lowers functions to LLVM IR here. Left alone, it would optimize and generate machine code
for every callee, and again for each of its callers. The linked module is optimized once instead.
"""

import functools
import re
import sys
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core import codegen, config, llvm_bindings, registry
from numba.core.typing.templates import infer_global
from numba.extending import models, register_model

from nearkin.kernels.compiler import options
from nearkin.kernels.compiler.entry_point import EntryPointBuilder, to_numba_type
from nearkin.kernels.decorators import Kernel, declared_callees, declared_kernels
from nearkin.kernels.loader import ENTRY_POINT_NAME

# Kernels allocate nothing, so they need no reference counts. There is no fastmath, which would let
# the order of a sum differ between back ends.
_JIT_OPTIONS = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}
_LIBM_FUNCTIONS = {"asin", "log", "nextafter", "pow", "sin", "sqrt"}


class _CalleeType(types.Dispatcher):
    """A callee that is lowered once for all scalar constants. LLVM propagates them afterwards."""

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return super().get_call_type(context, tuple(map(_erase_literal, arguments)), keywords)


# Numba needs a model to hold a callee in a variable, as in `callee(a if condition else b)`.
register_model(_CalleeType)(models.OpaqueModel)


def _erase_literal(numba_type: Any) -> Any:
    return numba_type.literal_type if isinstance(numba_type, types.Literal) else numba_type


def _skip(*_: Any) -> None:
    pass


@functools.cache
def _prepare_numba() -> tuple[Any, list[Any]]:
    """Return Numba's target context, and the callees' dispatchers, which it references weakly."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    functions = *declared_callees, *(kernel.function for kernel in declared_kernels)
    for module in {sys.modules[function.__module__] for function in functions}:
        for attribute in list(vars(module)):  # Numba does not resolve lazy imports.
            getattr(module, attribute)
    config.BOUNDSCHECK = options.target.check_bounds
    dispatchers = [
        numba.njit(function, forceinline=inline, **_JIT_OPTIONS)
        for function, inline in declared_callees.items()
    ]
    for dispatcher in dispatchers:
        infer_global(dispatcher.py_func, _CalleeType(dispatcher))
    context = registry.cpu_target.target_context
    context.refresh()
    codegen.JITCodeLibrary._optimize_functions = codegen.JITCodeLibrary.finalize = _skip
    context.codegen().set_env = _skip
    return context, dispatchers


@functools.cache
def _lower_function(kernel: Kernel, argument_types: tuple[Any, ...]) -> Any:
    dispatcher = numba.njit(argument_types, **_JIT_OPTIONS)(kernel.function)
    (compiled,) = dispatcher.overloads.values()
    return compiled


def _get_constant_types(constant: Any) -> list[Any]:
    """The fields of a NamedTuple constant are literals, so that they can size vectors."""
    if isinstance(constant, tuple):
        return [types.NamedTuple([*map(types.literal, constant)], type(constant))]
    return [] if constant is None else [types.int64]


def _link_module(kernel: Kernel, constant: Any) -> Any:
    """Return the unoptimized LLVM module of a specialization, with its entry point and callees."""
    context, _ = _prepare_numba()
    parameters = list(kernel.get_parameter_types(constant).values())
    argument_types = *_get_constant_types(constant), *map(to_numba_type, parameters)
    compiled = _lower_function(kernel, argument_types)
    entry_point = EntryPointBuilder(context)
    entry_point.emit(compiled, constant, parameters)
    module, libraries = llvm.parse_assembly(str(entry_point.module)), [compiled.library]
    for library in libraries:
        module.link_in(library._final_module, preserve=True)
        for callee in library._linking_libraries:
            if callee not in libraries and not callee._finalized:  # Numba's run-time library is.
                libraries.append(callee)
    for value in (*module.functions, *module.global_variables):
        if value.name == "numba_nextafter":  # A wrapper that only Numba's extension module has.
            value.name = "nextafter"
        elif not value.is_declaration and value.name != ENTRY_POINT_NAME:
            value.linkage = "internal"
    # Inlined into the entry point, the kernel would lose the attribute that disables unrolling.
    module.get_function(compiled.fndesc.mangled_name).add_function_attribute("noinline")
    return module


def _check_symbols(module: Any, kernel: Kernel) -> None:
    """Raise if the module needs a symbol that a process without Numba lacks; LLVM would abort."""
    for value in (*module.functions, *module.global_variables):
        is_available = (
            value.name.startswith(("llvm.", "Py", "_Py")) or value.name in _LIBM_FUNCTIONS
        )
        if value.is_declaration and not is_available:
            raise RuntimeError(f"{kernel.function.__name__} needs the symbol {value.name}")


def compile_kernel(kernel: Kernel, constant: Any) -> bytes:
    """Return the object code of one specialization for `options.target`."""
    target, module = options.target, _link_module(kernel, constant)
    if target.tune_cpu:  # llvmlite cannot add an attribute with a value to a parsed module.
        attribute = f' "tune-cpu"="{target.tune_cpu}"'
        module = llvm.parse_assembly(
            re.sub(r"(?m)^(define .*) \{$", rf"\1{attribute} {{", str(module))
        )
    module.triple = f"{target.architecture}-{llvm.get_process_triple().partition('-')[2]}"
    features = ",".join(f"+{feature}" for feature in target.features)
    # Constants at 32-bit offsets free a register each, which gains up to 8%. The loader keeps an
    # object's sections together for that. Other systems keep the default that Numba tests there.
    is_x86_linux = target.architecture == "x86_64" and sys.platform == "linux"
    addressing = {"reloc": "pic", "codemodel": "small"} if is_x86_linux else {}
    machine = llvm.Target.from_triple(module.triple).create_target_machine(
        target.cpu, features, opt=3, jit=True, **addressing
    )
    module.data_layout = str(machine.target_data)
    passes = llvm_bindings.create_pass_builder(machine, opt=3, loop_vectorize=True)
    passes.getModulePassManager().run(module, passes)
    _check_symbols(module, kernel)
    # llvmlite reserves memory for an object's sections before LLVM adds the GOT to them, and aborts
    # if that does not fit. One writable byte reserves a page, which holds the GOT too.
    module.link_in(llvm.parse_assembly("@writable_page = global i8 1"))
    return bytes(machine.emit_object(module))
