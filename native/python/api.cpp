#include "python/api.h"

#include <dlfcn.h>

namespace ranktape::python {

Api api;

bool bind_api() {
#define RANKTAPE_BIND(Result, symbol, ...)                                             \
    api.symbol = reinterpret_cast<decltype(api.symbol)>(dlsym(RTLD_DEFAULT, #symbol)); \
    if (!api.symbol) return false;
    RANKTAPE_PYTHON_FUNCTIONS(RANKTAPE_BIND)
#undef RANKTAPE_BIND
    return true;
}

}  // namespace ranktape::python
