#pragma once

#include "base/text.h"

namespace ranktape {

// Copies the words of a command line, with `***` for those that look like secrets. One masker
// takes all the words in turn, since a flag's value may be the next word.
class SecretMasker {
  public:
    void add_masked(const char* argument, Text& out);

  private:
    void add_word(const char* word, size_t size, Text& out);

    bool next_is_secret_ = false;
};

}  // namespace ranktape
