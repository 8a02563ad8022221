#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace ranktape {

inline uint64_t folded_product(uint64_t one, uint64_t other) {
    const __uint128_t product = __uint128_t(one) * other;
    return uint64_t(product) ^ uint64_t(product >> 64);
}

inline uint64_t hash_word(uint64_t seed, uint64_t word) {
    return folded_product(seed ^ word ^ 0x8f1bbcdca62c1d65, 0x9e3779b97f4a7c15);
}

inline uint64_t hash_bytes(uint64_t seed, const char* bytes, size_t size) {
    uint64_t word = 0;
    seed = hash_word(seed, size);
    if (size < sizeof word) {
        for (size_t i = 0; i < size; ++i) word = word << 8 | uint8_t(bytes[i]);
        return hash_word(seed, word);
    }
    size_t at = 0;
    // Kernels' names run to hundreds of bytes. These products do not wait for one another.
    for (uint64_t words[4]; at + sizeof words < size; at += sizeof words) {
        memcpy(words, bytes + at, sizeof words);
        seed = hash_word(seed, folded_product(words[0] ^ 0xa0761d6478bd642f, words[1] ^ 0xe7037ed1a0b428db) ^
                                   folded_product(words[2] ^ 0x8ebc6af09c88c6e3, words[3] ^ 0x589965cc75374cc3));
    }
    for (; at + sizeof word < size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        seed = hash_word(seed, word);
    }
    memcpy(&word, bytes + size - sizeof word, sizeof word);
    return hash_word(seed, word);
}

// A name of under eight bytes is its own word, which saves a call to strlen.
inline uint64_t hash_string(const char* text) {
    uint64_t word = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < sizeof word; ++i) {
        if (!text[i]) return hash_word(0, word);
        word |= uint64_t(uint8_t(text[i])) << 8 * i;
    }
    return hash_bytes(0, text, strlen(text));
}

// Sets apart equal hashes that stand for different things.
constexpr uint64_t salted(uint64_t hash, uint64_t salt) { return hash + salt * 0xd6e8feb86659fd93; }

}  // namespace ranktape
