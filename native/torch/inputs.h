#pragma once

#include "base/text.h"
#include "torch/abi.h"

namespace ranktape::torch {

// Reads an operator's tensor inputs in place. PyTorch's own helper allocates for each tensor and
// throws on nested ones.
class Inputs {
  public:
    Inputs(const RecordFunction& record, const Layout& layout, const void* undefined_tensor);

    uint64_t hash(uint64_t seed) const;
    // Writes the label's shapes and dtypes fields, each a JSON array with one item per argument.
    void describe(Text& text) const;

  private:
    struct Span {
        const Argument* first;
        size_t count;
    };

    bool is_tensor(const Argument& argument) const;
    Span tensors_in_list(const Argument& argument) const;
    uint64_t hash_tensor(uint64_t seed, const char* tensor) const;
    void add_shape(Text& text, const Argument& argument) const;
    void add_dtype(Text& text, const Argument& argument) const;

    const Layout& layout_;
    const void* undefined_tensor_;
    Span arguments_;
};

}  // namespace ranktape::torch
