#pragma once

#define RANKTAPE_EXPORT extern "C" __attribute__((visibility("default")))

// The calls made for every event are inlined into one function, down to those marked rare.
#define RANKTAPE_HOT __attribute__((flatten))
#define RANKTAPE_RARE __attribute__((noinline))
// Keeps a large frame out of a caller that most often returns at once.
#define RANKTAPE_APART __attribute__((noinline))
