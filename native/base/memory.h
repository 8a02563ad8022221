// The recorder links no C++ runtime, so that it loads beside any version of one.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <new>

namespace ranktape {

// While one lives, this thread's memory comes straight from the kernel. With OS calls traced, the
// recorder is entered from signal handlers and from inside malloc itself.
class WithoutMalloc {
  public:
    WithoutMalloc() { enter(); }
    ~WithoutMalloc() { leave(); }
    static void require() { is_needed_ = true; }
    static void enter() { depth_ += is_needed_; }
    static void leave() { depth_ -= is_needed_; }
    static bool is_active() { return is_needed_ && depth_; }

  private:
    static __thread uint32_t depth_;
    static bool is_needed_;
};

// These give zeroed memory, or null when it has run out.
void* allocate(size_t size);
void* enlarge(void* memory, size_t size);
char* copy_of(const char* bytes, size_t size);
void release(void* memory);

template <class T>
T* create() {
    void* memory = allocate(sizeof(T));
    return memory ? new (memory) T : nullptr;
}

// Grows an array of plain values to at least `wanted`, zeroing the new ones.
template <class T, class Count>
bool grow(T*& items, Count& capacity, Count wanted) {
    if (__builtin_expect(wanted <= capacity, true)) return true;
    const Count grown_capacity = wanted < 2 * capacity ? 2 * capacity : wanted + 3;
    void* grown = enlarge(items, grown_capacity * sizeof(T));
    if (!grown) return false;
    items = static_cast<T*>(grown);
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
