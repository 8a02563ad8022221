#include "nvtx/registry.h"

#include "base/hash.h"
#include "base/memory.h"

namespace ranktape::nvtx {

Domain default_domain;

namespace {

constexpr size_t kBuckets = 16384;
String* strings[kBuckets];
Domain* domains;

}  // namespace

const String* intern_string(const char* text) {
    if (!text) text = "";
    const uint64_t hash = hash_string(text);
    String*& bucket = strings[hash % kBuckets];
    for (const String* known = first_published(bucket); known; known = known->next) {
        if (known->hash == hash && !strcmp(known->text, text)) return known;
    }
    auto* string = create<String>();
    if (!string || !(string->text = strdup(text))) {
        free(string);
        return nullptr;
    }
    string->hash = hash;
    publish(bucket, string);
    return string;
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
    domain->lane = (domains ? domains->lane : default_domain.lane) + 1;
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
