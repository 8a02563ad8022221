#include "cuda/cupti.h"

#include <dlfcn.h>
#include <limits.h>

#include "cuda/locate.h"
#include "tape/tape.h"

namespace ranktape::cuda {

Cupti cupti;

namespace {

// The first symbol that the library lacks, or null.
const char* bind_functions(void* library) {
#define RANKTAPE_REQUIRE(symbol, ...) \
    if (!RANKTAPE_LOOK_UP(cupti, symbol)) return #symbol;
#define RANKTAPE_BIND(symbol, ...) RANKTAPE_LOOK_UP(cupti, symbol);
    RANKTAPE_CUPTI_FUNCTIONS(RANKTAPE_REQUIRE)
    RANKTAPE_NEWER_CUPTI_FUNCTIONS(RANKTAPE_BIND)
    dlerror();  // the job may be about to ask for an error of its own
    return nullptr;
}

bool refuse(const char* code, const Text& detail) {
    tape::write_diagnostic(code, detail.data());
    return false;
}

void write_started(const Text& path) {
    Text fact(2 * PATH_MAX);
    fact.add("cuda").next_field().add("cupti=").add(path.data());
    fact.next_field().add("version=").add_unsigned(cupti.version);
    tape::write_fact(fact.next_field().add("driver_major=").add_signed(driver_major()));
}

bool bind_and_check(void* library, Text& path) {
    uint32_t& version = cupti.version;
    if (const char* lacking = bind_functions(library)) {
        return refuse("cupti_unsupported", path.add(" has no ").add(lacking));
    }
    if (!succeeded(cupti.cuptiGetVersion(&version), "cuptiGetVersion", "all of CUDA")) return false;
    if (version >= kOldestCupti && version < kUnknownCupti) return true;
    return refuse("cupti_unsupported", path.add(" is of API version ").add_unsigned(version));
}

}  // namespace

bool load_cupti() {
    Text found(PATH_MAX), detail(2 * PATH_MAX);
    void* library = open_cupti(found, detail);
    const bool usable = library ? bind_and_check(library, detail.add(found.data()))
                                : refuse("cupti_missing", detail);
    write_started(found);
    return usable;
}

bool succeeded(Result result, const char* call, const char* lost) {
    if (result == kSuccess) return true;
    Text fact(1024);
    fact.add("cupti_error").next_field().add("result=").add_unsigned(result);
    tape::write_fact(fact.next_field().add("lost=").add(lost).next_field().add("call=").add(call));
    return false;
}

}  // namespace ranktape::cuda
