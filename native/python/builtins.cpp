// The recorder's calls as Python's built-in functions. Between a model's operators the caches are
// cold, and a call through ctypes then takes several times as long.
#include <string.h>

#include "base/attributes.h"
#include "base/hash.h"
#include "monitor/history.h"
#include "python/api.h"
#include "python/framework_calls.h"
#include "tape/clock.h"
#include "tape/recording.h"
#include "torch/agent_calls.h"

namespace ranktape::python {
namespace {

Object* none_object;

Object* none() {
    api.Py_IncRef(none_object);
    return none_object;
}

template <void (*kCall)()>
Object* without_arguments(Object*, Object*) {
    kCall();
    return none();
}

template <uint64_t (*kStart)(const char*)>
Object* start(Object*, Object* label) {
    const char* fields = api.PyBytes_AsString(label);
    return fields ? api.PyLong_FromUnsignedLong(kStart(fields)) : nullptr;
}

Object* push_module(Object*, Object* label) {
    const char* fields = api.PyBytes_AsString(label);
    if (!fields) return nullptr;
    ranktape_push_module(fields);
    return none();
}

Object* end_range(Object*, Object* given) {
    const uint64_t id = api.PyLong_AsUnsignedLongMask(given);
    if (id == UINT64_MAX && api.PyErr_Occurred()) return nullptr;
    ranktape_end_range(id);
    return none();
}

Object* enter_call(Object*, Object* is_synchronous) {
    framework_calls::enter(api.PyLong_AsLong(is_synchronous) > 0);
    return none();
}

void begin_callback() { framework_calls::begin_own_work(false); }
void end_callback() { framework_calls::end_own_work(false); }

Object* poll_calls_with(Object*, Object* function) {
    framework_calls::poll_with(function);
    return none();
}

Object* call_timed(Object* hook, Object* arguments) {
    const int64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    Object* result = api.PyObject_CallObject(hook, arguments);
    history::overhead_s += double(clock_ns(CLOCK_MONOTONIC) - began_ns) / 1e9;
    return result;
}

MethodDef timed_hook{"ranktape_timed_hook", call_timed, MethodDef::kPositional, ""};

Object* timed(Object*, Object* hook) { return api.PyCFunction_NewEx(&timed_hook, hook, nullptr); }

// The garbage collector's hook can be no Python code. A signal's handler would run in that, and the
// collector drops what the handler raises.
Object* on_collection(Object*, Object* arguments) {
    static uint64_t range_id;  // one collection runs at a time
    const char* phase;
    Object* info;
    if (!api.PyArg_ParseTuple(arguments, "sO", &phase, &info)) return nullptr;
    if (strcmp(phase, "start")) {
        history::end_range(range_id);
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
        history::begin_range("gc", range_id);
    }
    return none();
}

MethodDef builtins[] = {
    {"push_module", push_module, MethodDef::kOneArgument, ""},
    {"pop_module", without_arguments<ranktape_pop_module>, MethodDef::kNoArguments, ""},
    {"start_range", start<ranktape_start_range>, MethodDef::kOneArgument, ""},
    {"start_update", start<ranktape_start_update>, MethodDef::kOneArgument, ""},
    {"end_range", end_range, MethodDef::kOneArgument, ""},
    {"end_step", without_arguments<ranktape_end_step>, MethodDef::kNoArguments, ""},
    {"enter_call", enter_call, MethodDef::kOneArgument, ""},
    {"leave_call", without_arguments<framework_calls::leave>, MethodDef::kNoArguments, ""},
    {"begin_callback", without_arguments<begin_callback>, MethodDef::kNoArguments, ""},
    {"end_callback", without_arguments<end_callback>, MethodDef::kNoArguments, ""},
    {"poll_calls_with", poll_calls_with, MethodDef::kOneArgument, ""},
    {"timed", timed, MethodDef::kOneArgument, ""},
    {"on_collection", on_collection, MethodDef::kPositional, ""},
};

}  // namespace
}  // namespace ranktape::python

using namespace ranktape::python;

// Gives null if this is no CPython.
RANKTAPE_EXPORT Object* ranktape_builtin(const char* name) {
    if (!none_object && bind_api()) none_object = api.Py_BuildValue("");
    for (MethodDef& builtin : builtins) {
        if (none_object && !strcmp(builtin.name, name)) {
            return api.PyCFunction_NewEx(&builtin, nullptr, nullptr);
        }
    }
    return nullptr;
}
