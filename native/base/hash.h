#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace ranktape {

inline uint64_t folded_product(uint64_t one, uint64_t other) {
    // In halves, since GCC keeps a whole 128-bit product on the stack inside a loop.
    return one * other ^ uint64_t(__uint128_t(one) * other >> 64);
}

inline uint64_t hash_word(uint64_t seed, uint64_t word) {
    return folded_product(seed ^ word ^ 0x8f1bbcdca62c1d65, 0x9e3779b97f4a7c15);
}

inline uint64_t load_word(const char* bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

// For sums of many, whose products then need not wait for one another. `place` tells them apart.
inline uint64_t hash_pair(uint64_t place, uint64_t first, uint64_t second) {
    const uint64_t key = (2 * place + 1) * 0xa0761d6478bd642f;
    return folded_product(first ^ key, second ^ key ^ 0xe7037ed1a0b428db);
}

inline uint64_t hash_bytes(uint64_t seed, const char* bytes, size_t size) {
    seed = hash_word(seed, size);
    if (size < 8) {
        uint64_t word = 0;
        for (size_t i = 0; i < size; ++i) word = word << 8 | uint8_t(bytes[i]);
        return hash_word(seed, word);
    }
    // Kernels' symbols run to hundreds of bytes. The last piece overlaps the one before it.
    const auto piece = [bytes](size_t at) {
        return hash_pair(at, load_word(bytes + at), load_word(bytes + at + 8));
    };
    if (size < 16) return hash_word(hash_word(seed, load_word(bytes)), load_word(bytes + size - 8));
    uint64_t sum = piece(size - 16);
    for (size_t at = 0; at + 16 < size; at += 16) sum += piece(at);
    return hash_word(seed, sum);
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
