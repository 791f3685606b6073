# Splits text into lines. str.split looks at one character at a time, and this search at many.

def split_lines(str text not None):
    cdef Py_ssize_t start = 0, end, length = len(text)
    cdef list lines = []
    while (end := PyUnicode_FindChar(text, u"\n", start, length, 1)) >= 0:
        lines.append(PyUnicode_Substring(text, start, end))
        start = end + 1
    lines.append(PyUnicode_Substring(text, start, length))
    return lines
