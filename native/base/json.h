#pragma once

#include "base/text.h"

namespace ranktape {

void add_json_string(Text& out, const char* bytes, size_t size);
void add_json_hex(Text& out, const char* bytes, size_t size);
// Infinities and NaN, which JSON lacks, become strings.
void add_json_real(Text& out, double number, int digits);

}  // namespace ranktape
