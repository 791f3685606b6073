# Runs the conversions of cells.py.

from cartwheel.engine.kernel import cells

cdef enum:
    KEPT_CONVERSIONS = 1024

cdef dict cell_conversions = {}
cdef object PLAIN_CELL = cells.plain_cell
cdef object FIELDS_IN = cells.fields_in
cdef object UNCONVERTED_BATCH = cells.unconverted_batch


cdef inline object conversion_for(item):
    conversion = cell_conversions.get(type(item))
    if conversion is None:
        if len(cell_conversions) >= KEPT_CONVERSIONS:
            cell_conversions.clear()
        conversion = cell_conversions[type(item)] = cells.conversion_of(type(item))
    return conversion


cdef inline object converted_by(conversion, item):
    if PyTuple_CheckExact(conversion):
        return {name: getattr(item, name) for name in <tuple>conversion}
    return conversion(item)


cdef object converted_cell(item):
    """Take one step towards what cells.plain_cell returns. At the end, return the item itself."""
    return converted_by(conversion_for(item), item)


cdef inline bint is_batch_of_rows(key, value) except -1:
    return PyTuple_Check(key) and not Py_SIZE(key) and conversion_for(value) is UNCONVERTED_BATCH
