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
#define RANKTAPE_BIND(symbol, ...)                                                    \
    cupti.symbol = reinterpret_cast<decltype(cupti.symbol)>(dlsym(library, #symbol)); \
    if (!cupti.symbol) return #symbol;
    RANKTAPE_CUPTI_FUNCTIONS(RANKTAPE_BIND)
#undef RANKTAPE_BIND
    return nullptr;
}

bool refuse(const char* code, const Text& detail) {
    tape::write_diagnostic(code, detail.data());
    return false;
}

void write_started(const Text& path, uint32_t version) {
    Text fact(2 * PATH_MAX);
    fact.add("cuda").next_field().add("cupti=").add(path.data());
    tape::write_fact(fact.next_field().add("version=").add_unsigned(version));
}

bool bind_and_check(void* library, Text& path, uint32_t& version) {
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
    uint32_t version = 0;
    void* library = open_cupti(found, detail);
    const bool usable = library ? bind_and_check(library, detail.add(found.data()), version)
                                : refuse("cupti_missing", detail);
    write_started(found, version);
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
