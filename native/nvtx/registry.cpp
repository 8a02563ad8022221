#include "nvtx/registry.h"

#include <pthread.h>

#include "base/hash.h"
#include "base/memory.h"
#include "process/settings.h"

namespace ranktape::nvtx {

Domain default_domain;

namespace {

// Python's nvtx registers every name, so there may be millions. Unused buckets take no memory.
constexpr size_t kBuckets = 1 << 19;
constexpr size_t kBlockBytes = 256 << 10;

// Strings are packed into blocks, which takes less than half the memory of separate allocations.
struct Block {
    Block* next;
    size_t size;
    size_t used;
    char* bytes() { return reinterpret_cast<char*>(this + 1); }
};

String* strings[kBuckets];
Block* blocks;
Domain* domains;

char* take_bytes(size_t size) {
    size = (size + alignof(String) - 1) / alignof(String) * alignof(String);
    if (Block* block = first_published(blocks)) {
        const size_t at = __atomic_fetch_add(&block->used, size, __ATOMIC_RELAXED);
        if (at + size <= block->size) return block->bytes() + at;
    }
    const size_t capacity = size > kBlockBytes ? size : kBlockBytes;
    void* memory = allocate(sizeof(Block) + capacity);
    if (!memory) return nullptr;
    auto* block = new (memory) Block{nullptr, capacity, size};
    publish(blocks, block);
    return block->bytes();
}

bool is_in_block(uint64_t address) {
    for (Block* block = first_published(blocks); block; block = block->next) {
        const uint64_t offset = address - reinterpret_cast<uintptr_t>(block->bytes());
        if (offset <= block->size - sizeof(String)) return offset % alignof(String) == 0;
    }
    return false;
}

bool lists(const char* domains_list, const char* name) {
    Text line(kMaxNameBytes);
    return strstr(domains_list, line.add('\n').add(name).add('\n').data());
}

// NVIDIA's libraries report their calls through NVTX, and -t names them apart from it.
const char* kind_of_domain(const char* name) {
    if (!strcmp(name, "cuBLAS") && settings().cublas) return "cublas";
    if (!strcmp(name, "cuDNN") && settings().cudnn) return "cudnn";
    if (settings().only_domains && !lists(settings().only_domains, name)) return nullptr;
    if (settings().other_than_domains && lists(settings().other_than_domains, name)) return nullptr;
    return settings().nvtx || (!strcmp(name, "NCCL") && settings().nccl) ? "nvtx" : nullptr;
}

}  // namespace

void choose_domains() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { default_domain.kind = kind_of_domain(""); });
}

const String* intern_string(const char* text) {
    if (!text) text = "";
    const uint64_t hash = hash_string(text);
    String*& bucket = strings[hash % kBuckets];
    for (const String* known = first_published(bucket); known; known = known->next) {
        if (known->hash == hash && !strcmp(known->text, text)) return known;
    }
    const size_t size = strlen(text) + 1;
    char* memory = take_bytes(sizeof(String) + size);
    if (!memory) return nullptr;
    auto* string = new (memory) String{nullptr, hash, memory + sizeof(String)};
    memcpy(string->text, text, size);
    publish(bucket, string);
    return string;
}

const String* find_string(uint64_t handle) {
    if (!is_in_block(handle)) return nullptr;
    const auto* wanted = reinterpret_cast<const String*>(handle);
    String*& bucket = strings[wanted->hash % kBuckets];
    for (const String* known = first_published(bucket); known; known = known->next) {
        if (known == wanted) return known;
    }
    return nullptr;
}

// Libraries that name the same domain share its stack of ranges.
Domain* intern_domain(const char* name) {
    TapeLock lock;
    const String* string = intern_string(name);
    if (!string) return nullptr;
    for (Domain* known = domains; known; known = known->next) {
        if (!strcmp(known->name->text, string->text)) return known;
    }
    auto* domain = create<Domain>();
    if (!domain) return nullptr;
    domain->name = string;
    domain->is_nccl = !strcmp(string->text, "NCCL");
    domain->kind = kind_of_domain(string->text);
    domain->stack_id = (domains ? domains->stack_id : default_domain.stack_id) + 1;
    publish(domains, domain);
    return domain;
}

const String* Domain::category_name(uint32_t number) const {
    for (const Category* known = first_published(categories); known; known = known->next) {
        if (known->number == number) return known->name;
    }
    return nullptr;
}

void Domain::name_category(uint32_t number, const char* text) {
    const String* string = intern_string(text);
    if (!string || string == category_name(number)) return;
    if (auto* category = create<Category>()) {
        category->number = number;
        category->name = string;
        publish(categories, category);
    }
}

}  // namespace ranktape::nvtx
