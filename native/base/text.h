#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/attributes.h"
#include "base/memory.h"

namespace ranktape {

// A byte buffer that grows up to a limit. Past the limit, or out of memory, it keeps what fits
// and reports `cut()`: building a label can never fail.
class Text {
  public:
    explicit Text(size_t limit) : limit_(limit) {}
    ~Text() {
        if (data_) release(data_);
    }
    Text(const Text&) = delete;
    Text& operator=(const Text&) = delete;

    Text& add(const char* bytes, size_t size);
    Text& add(const char* string);
    Text& add(char byte) { return add(&byte, 1); }
    Text& add_unsigned(uint64_t number);
    Text& add_signed(int64_t number);
    Text& add_code_point(uint32_t code_point);
    RANKTAPE_RARE Text& add_wide(const wchar_t* string);
    Text& next_field() { return add('\0'); }

    void clear();
    const char* data() const { return data_ ? data_ : ""; }  // always NUL-terminated
    size_t size() const { return size_; }
    bool cut() const { return cut_; }

  private:
    char* data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
    size_t limit_;
    bool cut_ = false;
};

}  // namespace ranktape
