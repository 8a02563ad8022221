#include "process/words.h"

#include <strings.h>

namespace ranktape {
namespace {

constexpr size_t kLongestShortWord = 5;
constexpr size_t kMostDigits = 7;
constexpr size_t kLongestNamePart = 20;
constexpr size_t kShortestRandom = 12;

// Each list has a space before and after every word.
constexpr char kCommonWords[] =
    " accelerate adafactor adagrad amsgrad apptainer backward baseline bfloat checkpoint config "
    "constant cosine cpython dataset deepspeed default disabled distributed docker enabled "
    "evaluate export finetune float gradient horovodrun import imagenet inductor inference "
    "infiniband install jupyter launch linear localhost mixed module mpiexec mpirun numactl "
    "offline online output outputs pretrain predict profile python pytest ranktape resnet rmsprop "
    "singularity "
    "source static submit taskset tensorboard timeout torchrun training transformer validate "
    "False True None ";
constexpr char kExtensions[] =
    " bash bin cfg ckpt csv gin gz h5 ini ipynb json jsonl log npy npz out parquet pkl pt pth py "
    "safetensors sbatch sh sif slurm sqsh tar toml tsv txt yaml yml zip ";
// A name is secret if one of its parts ends so: `--hf-token` is, `--max-tokens` is not.
constexpr const char* kSecretEndings[] = {
    "auth", "authorization", "cookie",     "credential", "credentials", "key", "keys",
    "otp",  "pass",          "passphrase", "passwd",     "password",    "pin", "pw",
    "pwd",  "secret",        "sig",        "signature",  "token"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_letter(char c) { return is_lower(c) || is_upper(c); }

size_t count(Word word, bool (*passes)(char)) {
    size_t found = 0;
    for (size_t i = 0; i < word.size; ++i) found += passes(word.data[i]);
    return found;
}

// How often the text turns from digits to letters, or from small letters to capitals. Names seldom
// do, and random text does all the time.
size_t turns(Word word) {
    size_t found = 0;
    for (size_t i = 1; i < word.size; ++i) {
        const char before = word.data[i - 1], now = word.data[i];
        found += (is_digit(before) && is_letter(now)) || (is_lower(before) && is_upper(now));
    }
    return found;
}

bool is_listed(const char* list, Word word) {
    for (const char* at = list; word.size && (at = strchr(at, ' ')) && at[1]; ++at) {
        if (!strncmp(at + 1, word.data, word.size) && at[1 + word.size] == ' ') return true;
    }
    return false;
}

Word without_last_digits(Word word) {
    while (word.size && is_digit(word.data[word.size - 1])) --word.size;
    return word;
}

bool is_name_part(Word part) {
    const size_t digits = count(part, is_digit);
    return part.size <= kLongestNamePart && digits + count(part, is_letter) == part.size &&
           digits <= kMostDigits + 1 && turns(part) <= 1 + (digits ? 0 : part.size / 8);
}

bool is_harmless_part(Word part) {
    const size_t digits = count(part, is_digit);
    // A round number, such as a count of steps, is no secret however long it is.
    size_t significant = part.size;
    while (significant && part.data[significant - 1] == '0') --significant;
    if (digits == part.size) return significant <= kMostDigits && digits <= 2 * kMostDigits;
    if (part.size <= kLongestShortWord) return digits + count(part, is_lower) == part.size;
    return digits <= 3 && is_listed(kCommonWords, without_last_digits(part));
}

bool is_list_item(Word item) {
    // Several short words may be a passphrase, so only numbers have many parts.
    const bool is_number = count(item, is_letter) <= 1 && count(item, is_digit) <= 2 * kMostDigits;
    if (is_number) return item.all_parts(".+-:", is_harmless_part);
    const size_t dash = item.find_any("-");  // as in bf16-mixed
    const Word second = item.from(dash < item.size ? dash + 1 : dash);
    return is_listed(kCommonWords, item) ||
           (is_harmless_part(item.until(dash)) &&
            (dash == item.size || is_listed(kCommonWords, second)));
}

}  // namespace

size_t Word::find_any(const char* bytes) const {
    size_t at = 0;
    while (at < size && data[at] && !strchr(bytes, data[at])) ++at;
    return at;
}

size_t Word::find(const char* text) const {
    const void* found = memmem(data, size, text, strlen(text));
    return found ? size_t(static_cast<const char*>(found) - data) : size;
}

bool Word::all_parts(const char* separators, bool (*passes)(Word)) const {
    for (Word rest = *this;; rest = rest.from(rest.find_any(separators) + 1)) {
        const size_t end = rest.find_any(separators);
        if (!passes(rest.until(end))) return false;
        if (end == rest.size) return true;
    }
}

bool is_identifier(Word word) { return word.size <= 80 && word.all_parts("_.+-", is_name_part); }

bool is_harmless(Word word) {
    // A device or an address, as cuda:0 or localhost:29500.
    const size_t colon = word.find_any(":");
    const Word port = word.from(colon < word.size ? colon + 1 : colon);
    if (port.size && count(port, is_digit) == port.size && is_list_item(word.until(colon))) {
        return is_harmless_part(port);
    }
    return word.size <= 80 && word.all_parts(",[]()", is_list_item);
}

bool is_file_name(Word word) {
    size_t dot = word.size;
    while (dot && word.data[dot - 1] != '.') --dot;
    return dot && is_listed(kExtensions, word.from(dot)) && is_identifier(word);
}

bool is_random(Word word) {
    return !word.all_parts("_.-", [](Word part) {
        return part.size < kShortestRandom || (turns(part) < 2 && part.size <= kLongestNamePart);
    });
}

bool is_secret_name(Word word) {
    for (size_t end = 1; end <= word.size; ++end) {
        if (end < word.size && is_letter(word.data[end])) continue;
        for (const char* ending : kSecretEndings) {
            const size_t size = strlen(ending);
            if (end >= size && !strncasecmp(word.data + end - size, ending, size)) return true;
        }
    }
    return false;
}

}  // namespace ranktape
