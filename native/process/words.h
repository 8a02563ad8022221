// Tells the words of a command line that are plainly harmless from those that may be secrets.
#pragma once

#include <stddef.h>
#include <string.h>

namespace ranktape {

struct Word {
    const char* data;
    size_t size;

    Word from(size_t at) const { return {data + at, size - at}; }
    Word until(size_t at) const { return {data, at}; }
    bool is(const char* text) const { return size == strlen(text) && starts_with(text); }
    bool starts_with(const char* text) const {
        return size >= strlen(text) && !memcmp(data, text, strlen(text));
    }
    // The place of the first byte that is among these, or `size`.
    size_t find_any(const char* bytes) const;
    // The place of this text, or `size`.
    size_t find(const char* text) const;
    // Whether every part between these separators passes.
    bool all_parts(const char* separators, bool (*passes)(Word)) const;
};

// The name of a flag, a variable or a module, as people write them.
bool is_identifier(Word word);
// A number, a few characters, a word that commands often hold, or a list of those.
bool is_harmless(Word word);
bool is_file_name(Word word);
// Long and random, as the part of a URL's path that is a token.
bool is_random(Word word);
// Whatever follows such a name is masked, however harmless it looks.
bool is_secret_name(Word word);

}  // namespace ranktape
