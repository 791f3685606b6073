# Splits text into lines. str.split looks at one character at a time, and this search at many.

def split_lines(str text not None):
    cdef Py_ssize_t start = 0, end, length = len(text)
    cdef list lines = []
    while (end := PyUnicode_FindChar(text, u"\n", start, length, 1)) >= 0:
        lines.append(PyUnicode_Substring(text, start, end))
        start = end + 1
    lines.append(PyUnicode_Substring(text, start, length))
    return lines


def split_after_ends(str text not None):
    cdef Py_ssize_t start = 0, end, feed = -1, carriage = -1, length = len(text)
    cdef list lines = []
    while True:
        if feed < start:
            feed = next_place(text, u"\n", start, length)
        if carriage < start:
            carriage = next_place(text, u"\r", start, length)
        end = feed if feed == carriage + 1 and feed < length else min(feed, carriage)
        lines.append(PyUnicode_Substring(text, start, min(end + 1, length)))
        if end == length:
            return lines
        start = end + 1


cdef inline Py_ssize_t next_place(
    str text, Py_UCS4 character, Py_ssize_t start, Py_ssize_t length
) except -1:
    cdef Py_ssize_t place = PyUnicode_FindChar(text, character, start, length, 1)
    return length if place < 0 else place
