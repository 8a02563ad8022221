// The built-in functions of agent/stacks.py. Every Python of the job loads them, so they come
// through the import system, which costs a tenth of what importing ctypes does.
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/attributes.h"
#include "control/triggers.h"
#include "monitor/history.h"
#include "python/agent_label.h"
#include "python/api.h"
#include "python/framework_calls.h"
#include "python/sampler.h"
#include "tape/recording.h"

namespace ranktape::python {
namespace {

constexpr uint32_t kBeforeAnyWindow = UINT32_MAX;

constexpr int kGilWasHeld = 0;  // PyGILState_LOCKED

void* interpreter;
Object* take_turn;
pthread_t main_thread;
bool is_fork;
int (*disable_gc)(), (*enable_gc)();  // from 3.10

Object* none() { return api.Py_BuildValue(""); }

// Making a thread state takes a lock of the interpreter's, and a child that is forked meanwhile
// waits for that lock for ever. So it is made once, while the thread that starts this one holds the
// GIL, and no other can fork.
void enter_python() {
    __atomic_store_n(&tape::sampler_thread, pthread_self(), __ATOMIC_RELAXED);
    api.PyThreadState_New(interpreter);
}

// The second release undoes `enter_python`, and deletes the state.
void leave_python() {
    const int gil = api.PyGILState_Ensure();
    api.PyGILState_Release(kGilWasHeld);
    api.PyGILState_Release(gil);
    pthread_t self = pthread_self();
    __atomic_compare_exchange_n(&tape::sampler_thread, &self, 0, false, __ATOMIC_RELAXED,
                                __ATOMIC_RELAXED);
}

double call_python() {
    const int gil = api.PyGILState_Ensure();
    const int64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    Object* result = api.PyObject_CallFunction(take_turn, "kLL", main_thread, tape::started_ns(),
                                               clock_ns(CLOCK_MONOTONIC));
    const double seconds = result ? api.PyFloat_AsDouble(result) : 0;
    api.Py_DecRef(result);
    api.PyErr_Clear();
    history::overhead_s += double(clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns) / 1e9;
    api.PyGILState_Release(gil);
    return seconds;
}

bool stop_without_gil() {
    void* thread = api.PyEval_SaveThread();
    const bool was_running = sampler::stop();
    api.PyEval_RestoreThread(thread);
    return was_running;
}

void after_fork_in_child() {
    main_thread = pthread_self();
    is_fork = true;
    tape::sampler_thread = 0;
    tape::note_process_start();
    sampler::put_off();
    framework_calls::after_fork_in_child();
}

Object* start(Object*, Object* arguments) {
    double first_s;
    if (!api.PyArg_ParseTuple(arguments, "Od", &take_turn, &first_s)) return nullptr;
    api.Py_IncRef(take_turn);
    // Before 3.7 there is no GIL until it is asked for.
    if (void* make_gil = dlsym(RTLD_DEFAULT, "PyEval_InitThreads")) {
        reinterpret_cast<void (*)()>(make_gil)();
    }
    disable_gc = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGC_Disable"));
    enable_gc = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGC_Enable"));
    main_thread = pthread_self();
    tape::note_process_start();
    pthread_atfork(nullptr, nullptr, after_fork_in_child);
    interpreter = api.PyInterpreterState_Head();
    sampler::start({enter_python, call_python, leave_python}, first_s);
    return none();
}

Object* resume(Object*, Object*) {
    sampler::resume();
    return none();
}

// No sample may begin while the interpreter is taken apart.
Object* end(Object*, Object*) {
    sampler::never_resume();
    stop_without_gil();
    return none();
}

// Gives 0 if there is no tape, 1 outside a window, 2 inside one, and 3 in a monitor's full steps.
// Outside a window a fork opens no tape, or every epoch's loader workers would, for as long as the
// job runs.
Object* find_tape(Object*, Object* arguments) {
    int may_open, is_tool;
    if (!api.PyArg_ParseTuple(arguments, "pp", &may_open, &is_tool)) return nullptr;
    if (!(may_open || tape::is_open()) || !start_recorder()) return api.Py_BuildValue("i", 0);
    const bool is_in_window = window::current();
    if (may_open && (is_in_window || !is_fork)) tape::open_for_stacks(is_tool);
    if (!is_tool) tape::note_more_than_stacks();
    const bool is_in_full = __atomic_load_n(&control->detail_began_ns, __ATOMIC_RELAXED) >
                            __atomic_load_n(&control->detail_ended_ns, __ATOMIC_RELAXED);
    return api.Py_BuildValue("i", !tape::is_open() ? 0 : is_in_window ? 2 + is_in_full : 1);
}

Object* has_stepped(Object*, Object*) {
    return api.Py_BuildValue("i", triggers::steps_ended() > 0);
}

Object* add_stack(Object*, Object* arguments) {
    Object* label;
    unsigned tid;
    long long time_ns;
    if (!api.PyArg_ParseTuple(arguments, "SIL", &label, &tid, &time_ns)) return nullptr;
    const bool is_spare = !window::current();
    if (tape::is_open() && time_ns >= tape::earliest_ns()) {
        if (Recording log(window::latest() ? window::latest() : kBeforeAnyWindow); log) {
            log->add_stack(AgentLabel(api.PyBytes_AsString(label)), tid, uint64_t(time_ns),
                           is_spare);
        }
    }
    return none();
}

// Calls `sys._current_frames`. Python 3.11 may collect garbage within it, under the same lock, and
// a finalizer that lets go of the GIL then deadlocks with a thread that starts or ends.
Object* without_collecting(Object*, Object* arguments) {
    Object* function;
    if (!api.PyArg_ParseTuple(arguments, "O", &function)) return nullptr;
    const bool was_enabled = disable_gc && enable_gc && disable_gc();
    Object* result = api.PyObject_CallObject(function, nullptr);
    if (was_enabled) enable_gc();
    return result;
}

Object* add_diagnostic(Object*, Object* arguments) {
    const char *code, *detail;
    if (!api.PyArg_ParseTuple(arguments, "ss", &code, &detail)) return nullptr;
    if (tape::is_open()) tape::write_diagnostic(code, detail);
    return none();
}

// From 3.12, a fork warns if the process has another thread, so the sampler's ends for that time.
// The stand-in is built in, since a warning goes to the nearest Python frame: the job's.
template <int kWhich>
struct Fork {
    static inline Object* original;

    static Object* call(Object*, Object*) {
        const bool was_running = stop_without_gil();
        const pid_t parent = getpid();
        Object* result = api.PyObject_CallObject(original, nullptr);
        if (was_running && getpid() == parent) sampler::resume();
        return result;
    }
};

MethodDef forks[] = {{"fork", Fork<0>::call, MethodDef::kNoArguments, ""},
                     {"forkpty", Fork<1>::call, MethodDef::kNoArguments, ""}};

// Gives a stand-in for `posix.fork` or `posix.forkpty`.
Object* fork_without_sampler(Object*, Object* arguments) {
    int is_pty;
    Object *original, *module, *module_name;
    const char* doc;
    if (!api.PyArg_ParseTuple(arguments, "pOsOO", &is_pty, &original, &doc, &module, &module_name))
        return nullptr;
    api.Py_IncRef(original);
    (is_pty ? Fork<1>::original : Fork<0>::original) = original;
    forks[is_pty].doc = strdup(doc);
    return api.PyCFunction_NewEx(&forks[is_pty], module, module_name);
}

MethodDef functions[] = {
    {"start", start, MethodDef::kPositional, ""},
    {"resume", resume, MethodDef::kPositional, ""},
    {"end", end, MethodDef::kNoArguments, ""},
    {"find_tape", find_tape, MethodDef::kPositional, ""},
    {"has_stepped", has_stepped, MethodDef::kNoArguments, ""},
    {"add_stack", add_stack, MethodDef::kPositional, ""},
    {"without_collecting", without_collecting, MethodDef::kPositional, ""},
    {"add_diagnostic", add_diagnostic, MethodDef::kPositional, ""},
    {"fork_without_sampler", fork_without_sampler, MethodDef::kPositional, ""},
};

}  // namespace
}  // namespace ranktape::python

using namespace ranktape::python;

// Fills a module of its own and then fails, since a module's definition has another layout in a
// Python with no GIL, and loading one would turn the GIL on. Only the first interpreter is sampled.
RANKTAPE_EXPORT Object* PyInit_ranktape_sampler() {
    static bool was_loaded;
    if (was_loaded || !bind_api()) return nullptr;
    was_loaded = true;
    Object* module = api.PyImport_AddModule("_ranktape_agent.native");
    for (MethodDef& definition : functions) {
        Object* function = module ? api.PyCFunction_NewEx(&definition, nullptr, nullptr) : nullptr;
        if (!function || api.PyObject_SetAttrString(module, definition.name, function)) break;
        api.Py_DecRef(function);
    }
    return nullptr;
}
