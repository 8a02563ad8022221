// The little of CPython's stable ABI that the recorder uses. It is looked up, and never linked.
#pragma once

namespace ranktape::python {

struct Object;

struct MethodDef {
    static constexpr int kPositional = 1, kNoArguments = 4, kOneArgument = 8;

    const char* name;
    Object* (*function)(Object* self, Object* arguments);
    int flags;
    const char* doc;
};

// X(result, symbol, parameters) for each function.
#define RANKTAPE_PYTHON_FUNCTIONS(X)                              \
    X(Object*, PyCFunction_NewEx, MethodDef*, Object*, Object*)   \
    X(Object*, PyImport_AddModule, const char*)                   \
    X(int, PyObject_SetAttrString, Object*, const char*, Object*) \
    X(Object*, PyObject_CallObject, Object*, Object*)             \
    X(Object*, PyObject_CallFunction, Object*, const char*, ...)  \
    X(int, PyArg_ParseTuple, Object*, const char*, ...)           \
    X(Object*, PyDict_GetItemString, Object*, const char*)        \
    X(long, PyLong_AsLong, Object*)                               \
    X(unsigned long, PyLong_AsUnsignedLongMask, Object*)          \
    X(Object*, PyLong_FromUnsignedLong, unsigned long)            \
    X(double, PyFloat_AsDouble, Object*)                          \
    X(const char*, PyBytes_AsString, Object*)                     \
    X(Object*, Py_BuildValue, const char*, ...)                   \
    X(void, Py_IncRef, Object*)                                   \
    X(void, Py_DecRef, Object*)                                   \
    X(Object*, PyErr_Occurred)                                    \
    X(void, PyErr_Clear)                                          \
    X(void*, PyInterpreterState_Head)                             \
    X(void*, PyThreadState_New, void*)                            \
    X(int, PyGILState_Ensure)                                     \
    X(void, PyGILState_Release, int)                              \
    X(void*, PyEval_SaveThread)                                   \
    X(void, PyEval_RestoreThread, void*)

struct Api {
#define RANKTAPE_DECLARE(Result, symbol, ...) Result (*symbol)(__VA_ARGS__);
    RANKTAPE_PYTHON_FUNCTIONS(RANKTAPE_DECLARE)
#undef RANKTAPE_DECLARE
};

extern Api api;

// False if this is no CPython.
bool bind_api();

}  // namespace ranktape::python
