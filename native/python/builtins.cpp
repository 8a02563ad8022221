// Hooks that must be built-in functions. Python runs a signal's handler in the next Python code,
// and in a garbage collector's callback it drops what the handler raises. And a warning that `fork`
// gives goes to the nearest Python frame, which must be the job's.
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/attributes.h"
#include "base/hash.h"
#include "python/api.h"
#include "python/sampler.h"
#include "tape/recording.h"

namespace ranktape::python {
namespace {

Api api;

bool bind_api() {
#define RANKTAPE_BIND(Result, symbol, ...)                                             \
    api.symbol = reinterpret_cast<decltype(api.symbol)>(dlsym(RTLD_DEFAULT, #symbol)); \
    if (!api.symbol) return false;
    RANKTAPE_PYTHON_FUNCTIONS(RANKTAPE_BIND)
#undef RANKTAPE_BIND
    return true;
}

Object* on_collection(Object*, Object* arguments) {
    static uint64_t range_id;  // one collection runs at a time
    const char* phase;
    Object* info;
    if (!api.PyArg_ParseTuple(arguments, "sO", &phase, &info)) return nullptr;
    if (strcmp(phase, "start")) {
        if (Recording log; log) log->end(range_id, Values());
        range_id = 0;
    } else if (Recording log; log) {
        Object* given = api.PyDict_GetItemString(info, "generation");
        const long generation = given ? api.PyLong_AsLong(given) : 0;
        const auto describe = [generation](Text& text) {
            add_kind_and_name(text, "gc", "gc generation ").add_signed(generation);
        };
        const uint64_t hash = hash_word(hash_string("gc"), uint64_t(generation));
        range_id = log->start(make_label(hash, describe), Values());
    }
    return api.Py_BuildValue("");
}

// From 3.12, a fork warns if the process has another thread, so the sampler's ends for that time.
template <int kWhich>
struct Fork {
    static inline Object* original;

    static Object* call(Object*, Object*) {
        void* thread = api.PyEval_SaveThread();
        const bool was_running = sampler::stop();
        api.PyEval_RestoreThread(thread);
        const pid_t parent = getpid();
        Object* result = api.PyObject_CallObject(original, nullptr);
        if (was_running && getpid() == parent) sampler::resume();
        return result;
    }
};

MethodDef collection_callback{"ranktape_on_collection", on_collection, MethodDef::kPositional, ""};
MethodDef forks[] = {{"fork", Fork<0>::call, MethodDef::kNoArguments, ""},
                     {"forkpty", Fork<1>::call, MethodDef::kNoArguments, ""}};

}  // namespace
}  // namespace ranktape::python

using namespace ranktape::python;

// These two give null if this is no CPython.
RANKTAPE_EXPORT Object* ranktape_collection_callback() {
    return bind_api() ? api.PyCFunction_NewEx(&collection_callback, nullptr, nullptr) : nullptr;
}

// A stand-in for `posix.fork` or `posix.forkpty`.
RANKTAPE_EXPORT Object* ranktape_fork_without_sampler(int is_pty, Object* original, const char* doc,
                                                      Object* module, Object* module_name) {
    if (!bind_api()) return nullptr;
    api.Py_IncRef(original);
    (is_pty ? Fork<1>::original : Fork<0>::original) = original;
    forks[is_pty].doc = strdup(doc);
    return api.PyCFunction_NewEx(&forks[is_pty], module, module_name);
}
