// The recorder links no C++ runtime, so that it loads beside any version of one.
#pragma once

#include <stdlib.h>
#include <string.h>

#include <new>

namespace ranktape {

// Null when memory has run out.
template <class T>
T* create() {
    void* memory = calloc(1, sizeof(T));
    return memory ? new (memory) T : nullptr;
}

// Grows an array of plain values to at least `wanted`, zeroing the new ones.
template <class T, class Count>
bool grow(T*& items, Count& capacity, Count wanted) {
    if (__builtin_expect(wanted <= capacity, true)) return true;
    const Count grown_capacity = wanted < 2 * capacity ? 2 * capacity : wanted + 3;
    void* grown = realloc(static_cast<void*>(items), grown_capacity * sizeof(T));
    if (!grown) return false;
    items = static_cast<T*>(grown);
    memset(static_cast<void*>(items + capacity), 0, (grown_capacity - capacity) * sizeof(T));
    capacity = grown_capacity;
    return true;
}

// Adds to a list that readers walk without a lock. Nothing is ever removed from such a list.
template <class T>
void publish(T*& head, T* item) {
    item->next = __atomic_load_n(&head, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&head, &item->next, item, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
}

template <class T>
T* first_published(T* const& head) {
    return __atomic_load_n(&head, __ATOMIC_ACQUIRE);
}

}  // namespace ranktape
