// Keeps secrets off the tape. People attach traces to public bug reports.
#pragma once

#include "base/text.h"

namespace ranktape {

// Copies a command line, with `***` for each value that is not plainly harmless. One masker takes
// all the arguments in turn, since a flag says what the next one is.
class CommandMasker {
  public:
    void add_masked(const char* argument, Text& out);

  private:
    enum class Next { program, anything, secret, module, script };

    void add_script(const char* script, Text& out);
    void add_word(const char* word, size_t size, Text& out);

    Next next_ = Next::program;
};

// For a variable that is stored by name, as NAME=VALUE.
void add_masked_variable(const char* entry, Text& out);

// Masks the credentials, queries and tokens of each URL in the text, which may hold NULs.
void mask_urls(Text& text);

}  // namespace ranktape
