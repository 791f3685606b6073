# What the kernel uses of C, of Python's limited API, and of its Python siblings.

cimport cython
from cpython.object cimport PyObject
from libc.math cimport fabs, floor, fma, frexp, ldexp, nextafter
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memchr, memcmp, memcpy, memset

import sys
from enum import EnumType
from math import fsum
from pickle import loads
from types import GeneratorType

from cartwheel.engine.errors import note_key
from cartwheel.engine.kernel import checks, classes, fields, grouping, keys, named_tuples, sums
from cartwheel.engine.kernel.array_values import array_bytes, read_array
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.kernel.text_cells import cell_bytes
from cartwheel.engine.kernel.value_sequence import SpilledValues, ValueSequence
from cartwheel.engine.kernel.values import (
    MAX_DEPTH, SHALLOW_DEPTH, SHORT_BYTES, zone_name, zone_named
)
from cartwheel.engine.serialization.pickler import Pickler, pickled, row_picklers
from cartwheel.model.limits import LIMITS

ctypedef const uint8_t* Bytes

cdef extern from "Python.h":
    bint PyUnicode_CheckExact(object)
    bint PyBytes_CheckExact(object)
    bint PyLong_CheckExact(object)
    bint PyFloat_CheckExact(object)
    bint PyTuple_CheckExact(object)
    bint PyTuple_Check(object)
    bint PyList_CheckExact(object)
    bint PyDict_CheckExact(object)
    bint PyAnySet_CheckExact(object)
    bint PyObject_TypeCheck(object, void*)
    Py_ssize_t Py_SIZE(object)
    Py_ssize_t Py_REFCNT(PyObject*)
    void* Py_TYPE(object)
    void Py_INCREF(object)
    void Py_DECREF(PyObject*)
    void Py_XDECREF(PyObject*)
    const char* PyUnicode_AsUTF8AndSize(object, Py_ssize_t*)
    object PyUnicode_DecodeUTF8(const char*, Py_ssize_t, const char*)
    Py_ssize_t PyUnicode_FindChar(object, Py_UCS4, Py_ssize_t, Py_ssize_t, int) except -2
    object PyUnicode_Substring(object, Py_ssize_t, Py_ssize_t)
    const char* PyBytes_AsString(object) except NULL
    object PyBytes_FromStringAndSize(const char*, Py_ssize_t)
    long long PyLong_AsLongLongAndOverflow(object, int*)
    double PyFloat_AsDouble(object)
    object PyTuple_New(Py_ssize_t)
    PyObject* PyTuple_GetItem(object, Py_ssize_t)
    int PyTuple_SetItem(object, Py_ssize_t, object)
    object PyList_New(Py_ssize_t)
    PyObject* PyList_GetItem(object, Py_ssize_t) except NULL
    int PyList_SetItem(object, Py_ssize_t, object)
    object PyDict_Copy(object)
    int PyDict_SetItem(object, object, object) except -1
    PyObject* PyDict_GetItemWithError(object, object) except? NULL
    bint PyDict_Next(object, Py_ssize_t*, PyObject**, PyObject**)
    int PyIter_Send(object, object, PyObject**) except -1
    enum: PYGEN_RETURN
    object PyType_GenericAlloc(void*, Py_ssize_t)
    void PyErr_Clear()

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the native kernel needs a little-endian machine"
    #endif
    /* Cython makes these calls. Python.h's inline ones are in the stable ABI too (PEP 683). */
    #undef Py_INCREF
    #undef Py_DECREF
    #undef Py_XDECREF
    #define Py_INCREF(object) (Py_INCREF)((PyObject*)(object))
    #define Py_DECREF(object) (Py_DECREF)((PyObject*)(object))
    #define Py_XDECREF(object) (Py_XDECREF)((PyObject*)(object))
    /* Exported since 3.11, though the limited API declares it only from 3.12. */
    PyAPI_FUNC(PyObject*) PyObject_Vectorcall(PyObject*, PyObject* const*, size_t, PyObject*);
    static inline uint64_t folded_product(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)a * b;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    """
    object PyObject_Vectorcall(object, PyObject**, size_t, PyObject*)
    uint64_t folded_product(uint64_t, uint64_t)
    uint64_t swap_bytes "__builtin_bswap64"(uint64_t)
    int leading_zeros "__builtin_clzll"(uint64_t)
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    bint add_overflows "__builtin_add_overflow"(int64_t, int64_t, int64_t*)
    void prefetch "__builtin_prefetch"(const void*)

cdef void* GENERATOR_TYPE = <void*>GeneratorType
cdef void* ENUM_METACLASS = <void*>EnumType
cdef object NEW_TUPLE = tuple.__new__
cdef size_t BLOCK_BYTES = grouping.BLOCK_BYTES
cdef size_t RECORD_BYTES = grouping.RECORD_BYTES
cdef size_t PAIR_BYTES = LIMITS.encoded_pair_bytes
cdef size_t GROUP_BYTES = LIMITS.resident_group_bytes
cdef int KEY_DEPTH = LIMITS.key_depth
cdef size_t SHORT_VALUE_BYTES = SHORT_BYTES
cdef int VALUE_DEPTH = MAX_DEPTH
cdef int SHALLOW_VALUE_DEPTH = SHALLOW_DEPTH

cdef enum Fold:  # grouping.Fold, and NO_FOLD for a shuffle with no aggregator
    NO_FOLD, PYTHON, COUNT, SUM, MEAN, MIN, MAX, TOP, DISTINCT, QUANTILE, MEMBERS


cdef inline bint is_ranked(Fold fold) noexcept:
    return MIN <= fold <= TOP


cdef inline bint is_tallied(Fold fold) noexcept:
    return fold == DISTINCT or fold == QUANTILE


cdef inline object call(function, first, second):
    cdef PyObject* arguments[2]
    arguments[0], arguments[1] = <PyObject*>first, <PyObject*>second
    return PyObject_Vectorcall(function, arguments, 2, NULL)


cdef inline void set_item(new_tuple, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyTuple_SetItem(new_tuple, index, item)


cdef inline void set_list_item(new_list, Py_ssize_t index, item) noexcept:
    Py_INCREF(item)
    PyList_SetItem(new_list, index, item)


cdef inline bint is_enum_member(item) noexcept:
    return PyObject_TypeCheck(<object>Py_TYPE(item), ENUM_METACLASS)


cdef inline bint read_int64(number, int64_t* out) noexcept:
    """Return whether `number` is exactly an int, and fits."""
    cdef int overflow
    if not PyLong_CheckExact(number):
        return False
    out[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
    return not overflow
