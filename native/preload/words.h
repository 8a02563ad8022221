// On x86-64 and aarch64 Linux, every integer and pointer argument takes one register or one word
// of the stack. So a function of words can stand in for any such function, variadic ones included,
// and needs neither its header nor its exact types.
#pragma once

#include <stdint.h>

using Word = intptr_t;

#define RANKTAPE_STAND_IN(symbol, parameters)                                                      \
    extern "C"                                                                                     \
        __attribute__((visibility("default"))) Word stand_in_##symbol parameters __asm__(#symbol); \
    Word stand_in_##symbol parameters
