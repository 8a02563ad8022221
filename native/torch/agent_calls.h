// Those of the agent's calls that are made in every step. python/builtins.cpp gives them to it.
#pragma once

#include <stdint.h>

#include "base/attributes.h"

RANKTAPE_EXPORT void ranktape_push_module(const char* label);
RANKTAPE_EXPORT void ranktape_pop_module();
RANKTAPE_EXPORT uint64_t ranktape_start_range(const char* label);
RANKTAPE_EXPORT uint64_t ranktape_start_update(const char* label);
RANKTAPE_EXPORT void ranktape_end_range(uint64_t id);
RANKTAPE_EXPORT void ranktape_end_step();
