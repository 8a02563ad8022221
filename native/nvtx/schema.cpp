#include "nvtx/schema.h"

#include "base/memory.h"

namespace ranktape::nvtx {
namespace {

uint64_t next_dynamic_id = NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START;

constexpr Type sized(Form form, size_t size) { return {form, size, size, nullptr}; }

#define ENTRY(name) case NVTX_PAYLOAD_ENTRY_TYPE_##name

Type predefined_type(uint64_t type) {
    // clang-format off
    switch (type) {
        ENTRY(CHAR): ENTRY(INT8):
            return sized(Form::signed_int, 1);
        ENTRY(SHORT): ENTRY(INT16):
            return sized(Form::signed_int, 2);
        ENTRY(INT): ENTRY(INT32):
            return sized(Form::signed_int, 4);
        ENTRY(LONG): ENTRY(LONGLONG): ENTRY(INT64):
            return sized(Form::signed_int, 8);
        ENTRY(UCHAR): ENTRY(UINT8): ENTRY(CHAR8): ENTRY(BYTE):
            return sized(Form::unsigned_int, 1);
        ENTRY(USHORT): ENTRY(UINT16): ENTRY(CHAR16):
            return sized(Form::unsigned_int, 2);
        ENTRY(UINT): ENTRY(UINT32): ENTRY(CHAR32): ENTRY(WCHAR): ENTRY(CATEGORY):
        ENTRY(COLOR_ARGB): ENTRY(PID_UINT32): ENTRY(TID_UINT32):
            return sized(Form::unsigned_int, 4);
        ENTRY(ULONG): ENTRY(ULONGLONG): ENTRY(UINT64): ENTRY(SIZE): ENTRY(ADDRESS):
        ENTRY(RANGE_ID): ENTRY(SCOPE_ID): ENTRY(PID_UINT64): ENTRY(TID_UINT64):
            return sized(Form::unsigned_int, 8);
        ENTRY(FLOAT): ENTRY(FLOAT32): ENTRY(TF32):
            return sized(Form::real, 4);
        ENTRY(DOUBLE): ENTRY(FLOAT64):
            return sized(Form::real, 8);
        ENTRY(FLOAT16): ENTRY(BF16):
            return sized(Form::bytes, 2);
        ENTRY(LONGDOUBLE): ENTRY(FLOAT128): ENTRY(INT128): ENTRY(UINT128):
            return sized(Form::bytes, 16);
        ENTRY(CSTRING): ENTRY(CSTRING_UTF8):
            return sized(Form::text, 1);
        ENTRY(CSTRING_UTF16):
            return sized(Form::text, 2);
        ENTRY(CSTRING_UTF32):
            return sized(Form::text, 4);
        ENTRY(NVTX_REGISTERED_STRING_HANDLE):
            return sized(Form::string_handle, sizeof(void*));
    }
    // clang-format on
    return {};
}

#undef ENTRY

const String* optional_string(const char* text) { return text ? intern_string(text) : nullptr; }

uint64_t add_to_domain(Domain& domain, Schema* schema, uint64_t wanted_id) {
    schema->id = wanted_id >= NVTX_PAYLOAD_SCHEMA_ID_STATIC_START
                     ? wanted_id
                     : __atomic_fetch_add(&next_dynamic_id, 1, __ATOMIC_RELAXED);
    publish(domain.schemas, schema);
    return schema->id;
}

// Without a count, the entries end with one of no type.
size_t count_entries(const nvtxPayloadSchemaAttr_t& attributes) {
    if (attributes.fieldMask & NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES) {
        return attributes.numEntries;
    }
    size_t count = 0;
    while (count <= kMostFields && attributes.entries[count].type) ++count;
    return count;
}

}  // namespace

Type find_type(const Domain& domain, uint64_t type) {
    if (type < NVTX_PAYLOAD_SCHEMA_ID_STATIC_START) return predefined_type(type);
    for (const Schema* known = first_published(domain.schemas); known; known = known->next) {
        if (known->id != type) continue;
        const Form form = known->enumerators ? Form::unsigned_int
                          : known->is_union  ? Form::bytes
                                             : Form::nested;
        return {form, known->size, known->alignment, known};
    }
    return {};
}

bool is_indirect(const Field& field, const Type& type) {
    constexpr uint64_t kIndirect =
        NVTX_PAYLOAD_ENTRY_FLAG_POINTER | NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_BASE |
        NVTX_PAYLOAD_ENTRY_FLAG_OFFSET_FROM_HERE | NVTX_PAYLOAD_ENTRY_FLAG_DEEP_COPY;
    if (field.flags & kIndirect) return true;
    return type.form == Form::text && !field.length &&
           !NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_TYPE(field.flags);
}

size_t field_alignment(const Schema& schema, const Field& field, const Type& type) {
    const size_t natural = is_indirect(field, type) ? alignof(void*) : type.alignment;
    return schema.packing && schema.packing < natural ? schema.packing : natural;
}

uint64_t register_schema(nvtxDomainHandle_t handle, const nvtxPayloadSchemaAttr_t* attributes) {
    if (!attributes || !attributes->entries) return 0;
    const auto given = [attributes](uint64_t field) { return attributes->fieldMask & field; };
    const size_t count = count_entries(*attributes);
    auto* schema = count <= kMostFields ? create<Schema>() : nullptr;
    if (!schema || !(schema->fields = static_cast<Field*>(calloc(count + 1, sizeof(Field))))) {
        release(schema);
        return 0;
    }
    schema->count = count;
    schema->is_union = attributes->type >= NVTX_PAYLOAD_SCHEMA_TYPE_UNION;
    if (given(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME))
        schema->name = optional_string(attributes->name);
    if (given(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ALIGNMENT)) schema->packing = attributes->packAlign;
    if (given(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_FLAGS)) {
        schema->deep_copy = attributes->flags & NVTX_PAYLOAD_SCHEMA_FLAG_DEEP_COPY;
    }
    if (given(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE) &&
        attributes->type != NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC) {
        schema->size = attributes->payloadStaticSize;
    }
    Domain& domain = domain_of(handle);
    for (size_t i = 0; i < count; ++i) {
        const nvtxPayloadSchemaEntry_t& entry = attributes->entries[i];
        Field& field = schema->fields[i];
        field = {optional_string(entry.name), entry.type, entry.flags, entry.arrayOrUnionDetail,
                 entry.offset};
        const size_t alignment = field_alignment(*schema, field, find_type(domain, field.type));
        if (alignment > schema->alignment) schema->alignment = alignment;
    }
    return add_to_domain(
        domain, schema, given(NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID) ? attributes->schemaId : 0);
}

uint64_t register_enum(nvtxDomainHandle_t handle, const nvtxPayloadEnumAttr_t* attributes) {
    if (!attributes || !attributes->entries || attributes->numEntries > kMostFields) return 0;
    const auto given = [attributes](uint64_t field) { return attributes->fieldMask & field; };
    const size_t size =
        given(NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE) ? attributes->sizeOfEnum : sizeof(int);
    const size_t count = attributes->numEntries;
    auto* schema = size >= 1 && size <= 8 ? create<Schema>() : nullptr;
    if (!schema ||
        !(schema->enumerators = static_cast<Enumerator*>(calloc(count + 1, sizeof(Enumerator))))) {
        release(schema);
        return 0;
    }
    schema->size = schema->alignment = size;
    schema->count = count;
    for (size_t i = 0; i < count; ++i) {
        schema->enumerators[i] = {optional_string(attributes->entries[i].name),
                                  attributes->entries[i].value};
    }
    return add_to_domain(domain_of(handle), schema,
                         given(NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID) ? attributes->schemaId : 0);
}

}  // namespace ranktape::nvtx
