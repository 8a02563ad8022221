// Copies of the schemas and enumerations that a program registers for its NVTX payloads.
#pragma once

#include <nvtx3/nvToolsExtPayload.h>

#include "nvtx/registry.h"

namespace ranktape::nvtx {

enum class Form : uint8_t {
    unknown,
    signed_int,
    unsigned_int,
    real,
    bytes,
    text,
    string_handle,
    nested
};

// How to read one value. For text, `size` is that of a code unit.
struct Type {
    Form form = Form::unknown;
    size_t size = 0;
    size_t alignment = 1;
    const Schema* schema = nullptr;
};

struct Field {
    const String* name;  // may be null
    uint64_t type;
    uint64_t flags;
    uint64_t length;
    uint64_t offset;
};

struct Enumerator {
    const String* name;
    uint64_t value;
};

struct Schema {
    Schema* next = nullptr;
    uint64_t id = 0;
    const String* name = nullptr;
    size_t size = 0;  // 0: known only once a value has been read
    size_t alignment = 1;
    size_t packing = 0;
    bool deep_copy = false;
    bool is_union = false;
    size_t count = 0;
    Field* fields = nullptr;
    Enumerator* enumerators = nullptr;
};

constexpr size_t kMostFields = 1024;

Type find_type(const Domain& domain, uint64_t type);
// True if the payload holds a pointer to the field's value rather than the value.
bool is_indirect(const Field& field, const Type& type);
size_t field_alignment(const Schema& schema, const Field& field, const Type& type);

uint64_t register_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t* attributes);
uint64_t register_enum(nvtxDomainHandle_t domain, const nvtxPayloadEnumAttr_t* attributes);

}  // namespace ranktape::nvtx
