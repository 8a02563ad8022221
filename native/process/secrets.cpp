#include "process/secrets.h"

#include <string.h>
#include <strings.h>

#include "base/attributes.h"

namespace ranktape {
namespace {

constexpr char kMask[] = "***";
constexpr char kSpaces[] = " \t\n";
constexpr size_t kShortestToken = 20;

// A name is secret if one of its parts ends so: `--hf-token` is, `--max-tokens` is not.
constexpr const char* kSecretEndings[] = {"token",       "secret", "password",      "passwd",
                                          "passphrase",  "pwd",    "key",           "credential",
                                          "credentials", "auth",   "authorization", "signature"};
constexpr const char* kTokenPrefixes[] = {"hf_",    "sk-",   "ghp_", "gho_", "github_pat_",
                                          "glpat-", "xoxb-", "AKIA", "ASIA", "eyJ"};

bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }
bool is_name_byte(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_' || c == '-'; }
bool is_quote(char c) { return c == '"' || c == '\''; }

bool ends_with(const char* text, size_t size, const char* ending) {
    const size_t length = strlen(ending);
    return size >= length && !strncasecmp(text + size - length, ending, length);
}

bool is_secret_name(const char* name, size_t size) {
    for (size_t end = 1; end <= size; ++end) {
        if (end < size && is_letter(name[end])) continue;
        for (const char* ending : kSecretEndings) {
            if (ends_with(name, end, ending)) return true;
        }
    }
    return false;
}

// The length of the well-known kind of token that starts at `text`, or 0.
size_t token_length(const char* text, size_t size) {
    for (const char* prefix : kTokenPrefixes) {
        if (size < kShortestToken || strncmp(text, prefix, strlen(prefix))) continue;
        size_t length = 0;
        bool has_capital = false;  // tells a token from a name such as hf_pretraining_script
        for (; length < size && (is_name_byte(text[length]) || text[length] == '.'); ++length) {
            has_capital |= text[length] >= 'A' && text[length] <= 'Z';
        }
        if (length >= kShortestToken && has_capital) return length;
    }
    return 0;
}

// The length of the `user:password` that starts at `text`, just after a URL's `://`, or 0.
size_t credentials_length(const char* text, size_t size) {
    size_t length = 0;
    for (size_t i = 0; i < size && text[i] != '/'; ++i) {
        if (text[i] == '@') length = i;
    }
    return length;
}

}  // namespace

// An argument may be a whole shell command or JSON text, so it is split again.
void SecretMasker::add_masked(const char* argument, Text& out) {
    const size_t first_word = strcspn(argument, kSpaces);
    const auto* equals = static_cast<const char*>(memchr(argument, '=', first_word));
    if (next_is_secret_ && strncmp(argument, "--", 2)) {
        next_is_secret_ = false;
        out.add(kMask);
        return;
    }
    if (argument[0] == '-' && equals && is_secret_name(argument, size_t(equals - argument))) {
        next_is_secret_ = false;
        out.add(argument, size_t(equals - argument) + 1).add(kMask);
        return;
    }
    while (*argument) {
        const size_t spaces = strspn(argument, kSpaces);
        out.add(argument, spaces);
        argument += spaces;
        const size_t size = strcspn(argument, kSpaces);
        if (size) add_word(argument, size, out);
        argument += size;
    }
}

void SecretMasker::add_word(const char* word, size_t size, Text& out) {
    const bool is_scheme = ends_with(word, size, "bearer");
    if (next_is_secret_ && !is_scheme && strncmp(word, "--", 2)) {
        next_is_secret_ = false;
        out.add(kMask);
        return;
    }
    size_t name_start = 0;
    for (size_t i = 0; i < size;) {
        const bool after_scheme = i >= 3 && !strncmp(word + i - 3, "://", 3);
        size_t hidden = after_scheme ? credentials_length(word + i, size - i) : 0;
        if (!hidden && (i == 0 || !is_name_byte(word[i - 1]))) {
            hidden = token_length(word + i, size - i);
        }
        if (hidden) {
            out.add(kMask);
            name_start = i += hidden;
            continue;
        }
        const char byte = word[i++];
        out.add(byte);
        if ((byte == '=' || byte == ':') && is_secret_name(word + name_start, i - 1 - name_start)) {
            next_is_secret_ = i == size && byte == ':';
            if (i < size) out.add(kMask);
            return;
        }
        if (!is_name_byte(byte) && !is_quote(byte) && byte != '.') name_start = i;
    }
    next_is_secret_ =
        is_scheme || (word[0] == '-' && name_start == 0 && is_secret_name(word, size));
}

}  // namespace ranktape

// For the supervisor, which stores the job's command too. Takes and gives NUL-terminated
// arguments, one after another, and returns the number of bytes given.
RANKTAPE_EXPORT size_t ranktape_mask_command(const char* arguments, size_t size, char* masked,
                                             size_t capacity) {
    ranktape::Text out(capacity);
    ranktape::SecretMasker masker;
    for (size_t at = 0; at < size; at += strlen(arguments + at) + 1) {
        masker.add_masked(arguments + at, out);
        out.next_field();
    }
    memcpy(masked, out.data(), out.size());
    return out.size();
}
