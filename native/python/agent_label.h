#pragma once

#include "base/hash.h"
#include "tape/label.h"

namespace ranktape {

// A label is passed as a lone pointer, so the agent ends it with 0xff, which UTF-8 never holds.
class AgentLabel {
  public:
    explicit AgentLabel(const char* fields)
        : fields_(fields),
          size_(size_t(static_cast<const char*>(rawmemchr(fields, 0xff)) - fields)) {}
    void operator()(Text& text) const { text.add(fields_, size_); }
    operator Label() const { return make_label(hash_bytes(1, fields_, size_), *this); }

  private:
    const char* fields_;
    size_t size_;
};

}  // namespace ranktape
