"""The built-in kernels. Every file in this folder is parsed when kernels are first asked for."""

import aakaar.language as ol


def vector_scale(x_ptr: ol.ptr, y_ptr: ol.ptr, scale: float) -> None:
    """y = x * scale"""
    i = ol.get_global_id()
    y_ptr[i] = x_ptr[i] * scale


def vector_relu(x_ptr: ol.ptr, y_ptr: ol.ptr) -> None:
    """y = max(x, 0)"""
    i = ol.get_global_id()
    y_ptr[i] = max(x_ptr[i], 0)
