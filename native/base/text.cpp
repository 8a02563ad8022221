#include "base/text.h"

#include <stdlib.h>
#include <string.h>

namespace ranktape {

Text& Text::add(const char* bytes, size_t size) {
    if (size > limit_ - size_) {
        size = limit_ - size_;
        cut_ = true;
    }
    if (size_ + size >= capacity_) {
        const size_t capacity = 2 * (size_ + size) + 128;
        auto* grown = static_cast<char*>(enlarge(data_, capacity));
        if (!grown) {
            cut_ = true;
            return *this;
        }
        data_ = grown;
        capacity_ = capacity;
    }
    memcpy(data_ + size_, bytes, size);
    size_ += size;
    data_[size_] = '\0';
    return *this;
}

Text& Text::add(const char* string) { return string ? add(string, strlen(string)) : *this; }

Text& Text::add_unsigned(uint64_t number) {
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = char('0' + number % 10);
        number /= 10;
    } while (number);
    return add(digits + first, sizeof digits - first);
}

Text& Text::add_signed(int64_t number) {
    return number < 0 ? add('-').add_unsigned(-uint64_t(number)) : add_unsigned(uint64_t(number));
}

Text& Text::add_code_point(uint32_t code_point) {
    if (code_point < 0x80) return add(char(code_point));
    if (code_point > 0x10ffff || (code_point >= 0xd800 && code_point < 0xe000)) code_point = 0xfffd;
    const int following = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
    add(char((0xff80u >> following) | code_point >> (6 * following)));
    for (int i = following - 1; i >= 0; --i) add(char(0x80 | (code_point >> (6 * i) & 0x3f)));
    return *this;
}

Text& Text::add_wide(const wchar_t* string) {
    for (; string && *string && !cut_; ++string) add_code_point(uint32_t(*string));
    return *this;
}

void Text::clear() {
    size_ = 0;
    cut_ = false;
    if (data_) data_[0] = '\0';
}

}  // namespace ranktape
