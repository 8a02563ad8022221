#pragma once

#include <nvtx3/nvToolsExtPayload.h>

#include "base/hash.h"
#include "nvtx/registry.h"

namespace ranktape::nvtx {

// An NVTX call's arguments, whichever way they were given, as a label and a value.
// It points into the caller's memory, so it lives for the call only.
class Event {
  public:
    Event(const Domain& domain, const char* name) : domain_(domain) { set_name(name); }
    Event(const Domain& domain, const wchar_t* name);
    Event(const Domain& domain, const nvtxEventAttributes_t* attributes);
    Event(const Domain& domain, const nvtxPayloadData_t* payloads, size_t count);

    bool is_wanted() const { return domain_.kind; }
    // Whether it begins this process's capture range.
    bool triggers() const;
    uint32_t stack_id() const { return domain_.stack_id; }
    const Values& values() const { return values_; }
    const char* problem() const { return problem_; }
    Label label() const {
        uint64_t hash = salted(name_hash_, domain_.stack_id);
        if (category_ || has_color_) hash = hash_style(hash);
        return {hash, describe, this};
    }

  private:
    static void describe(const void* event, Text& text);
    uint64_t hash_style(uint64_t hash) const;
    void set_name(const char* name) {
        name_ = name ? name : "";
        name_hash_ = hash_string(name_);
    }
    void set_message(int32_t type, const nvtxMessageValue_t& message);
    void set_scalar(const nvtxEventAttributes_t& attributes);
    RANKTAPE_RARE void set_payloads(const nvtxPayloadData_t* payloads, size_t count);

    const Domain& domain_;
    const char* name_ = "";
    uint64_t name_hash_ = 0;
    uint32_t category_ = 0;
    uint32_t color_ = 0;
    bool has_color_ = false;
    const char* problem_ = nullptr;
    Values values_;
    Text converted_name_{kMaxNameBytes + 1};
    Text payload_json_{kMaxPayloadBytes};
};

int push(const Event& event);
int pop(const Domain& domain, const Values* values = nullptr);
nvtxRangeId_t start(const Event& event);
void end(nvtxRangeId_t id, const Values& values);
void mark(const Event& event);

}  // namespace ranktape::nvtx
