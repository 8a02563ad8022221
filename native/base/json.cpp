#include "base/json.h"

#include <stdio.h>
#include <string.h>

namespace ranktape {
namespace {

void add_hex_byte(Text& out, unsigned char byte) {
    constexpr char kDigits[] = "0123456789abcdef";
    out.add(kDigits[byte >> 4]).add(kDigits[byte & 15]);
}

// The length of the valid UTF-8 sequence that starts at `bytes`, or 0.
size_t sequence_length(const unsigned char* bytes, size_t size) {
    const unsigned char lead = bytes[0];
    if (lead < 0x80) return 1;
    const size_t length = lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
    if (!length || length > size) return 0;
    const unsigned char low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const unsigned char high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (bytes[1] < low || bytes[1] > high) return 0;
    for (size_t i = 2; i < length; ++i) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
    }
    return length;
}

}  // namespace

// A byte that is not UTF-8 reads as `\xff`, as it does in names.
void add_json_string(Text& out, const char* bytes, size_t size) {
    out.add('"');
    for (size_t i = 0; i < size && !out.cut();) {
        const auto* at = reinterpret_cast<const unsigned char*>(bytes + i);
        const size_t length = sequence_length(at, size - i);
        if (!length || *at < 0x20) {
            add_hex_byte(out.add(length ? "\\u00" : "\\\\x"), *at);
        } else {
            out.add(*at == '"' || *at == '\\' ? "\\" : "").add(bytes + i, length);
        }
        i += length ? length : 1;
    }
    out.add('"');
}

void add_json_hex(Text& out, const char* bytes, size_t size) {
    out.add('"');
    for (size_t i = 0; i < size && !out.cut(); ++i) add_hex_byte(out, (unsigned char)bytes[i]);
    out.add('"');
}

void add_json_real(Text& out, double number, int digits) {
    char text[48];
    snprintf(text, sizeof text, "%.*g", digits, number);
    if (!__builtin_isfinite(number)) return add_json_string(out, text, strlen(text));
    // The job's locale may write the point as a comma, or as several bytes.
    const size_t whole = strspn(text, "-+0123456789e");
    out.add(text, whole);
    if (text[whole]) out.add('.').add(text + whole + strcspn(text + whole, "0123456789"));
}

}  // namespace ranktape
