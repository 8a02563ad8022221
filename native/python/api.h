// The little of CPython's stable ABI that the recorder uses. It is looked up, and never linked.
#pragma once

namespace ranktape::python {

struct Object;

struct MethodDef {
    static constexpr int kPositional = 1, kNoArguments = 4;

    const char* name;
    Object* (*function)(Object* self, Object* arguments);
    int flags;
    const char* doc;
};

// X(result, symbol, parameters) for each function.
#define RANKTAPE_PYTHON_FUNCTIONS(X)                            \
    X(Object*, PyCFunction_NewEx, MethodDef*, Object*, Object*) \
    X(Object*, PyObject_CallObject, Object*, Object*)           \
    X(int, PyArg_ParseTuple, Object*, const char*, ...)         \
    X(Object*, PyDict_GetItemString, Object*, const char*)      \
    X(long, PyLong_AsLong, Object*)                             \
    X(Object*, Py_BuildValue, const char*, ...)                 \
    X(void, Py_IncRef, Object*)                                 \
    X(void*, PyEval_SaveThread)                                 \
    X(void, PyEval_RestoreThread, void*)

struct Api {
#define RANKTAPE_DECLARE(Result, symbol, ...) Result (*symbol)(__VA_ARGS__);
    RANKTAPE_PYTHON_FUNCTIONS(RANKTAPE_DECLARE)
#undef RANKTAPE_DECLARE
};

}  // namespace ranktape::python
