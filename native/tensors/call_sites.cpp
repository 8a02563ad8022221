// PyTorch allocates without the GIL, and on a GPU under a lock that a holder of the GIL may be
// waiting for. So the frames are read in place: a thread's own cannot change while it is here.
#include "tensors/call_sites.h"

#include <dlfcn.h>

#include "base/text.h"
#include "tensors/hash_table.h"
#include "torch/abi.h"

namespace ranktape::tensors {
namespace {

using torch::field_at;

constexpr int kMaxFrames = 256;
constexpr size_t kMaxTexts = 1 << 16;
constexpr size_t kMaxFileKinds = 64;
constexpr size_t kRememberedStacks = 1 << 13;
constexpr long kMaxPathCharacters = 1023;
constexpr size_t kMaxLineBytes = 4096;
constexpr uint32_t kObjectType = 8;      // PyObject's ob_type
constexpr uintptr_t kReferenceTags = 3;  // from Python 3.14, in a frame's pointer to its code

FrameLayout layout;
const void* (*this_thread)();
int (*line_at)(const void* code, int offset);
long (*copy_characters)(const void* string, wchar_t* out, long most);
const void* code_type;

struct {
    const char* text;
    FileKind kind;
} file_kinds[kMaxFileKinds];
size_t file_kind_count;

struct Stack {
    uint64_t hash;
    CallSite site;
} stacks[kRememberedStacks];

struct Interned {
    uint64_t key;
    const char* text;
};
HashTable<Interned> texts;

const char* pointer_at(const void* object, int32_t offset) {
    return field_at<const char*>(object, uint32_t(offset));
}

// Calls `visit` with each frame's code and the offset of its instruction, innermost first, until
// that gives false.
template <class Visit>
void walk_frames(const Visit& visit) {
    const void* thread = this_thread ? this_thread() : nullptr;
    const char* frame = thread ? pointer_at(thread, layout.thread_frame) : nullptr;
    if (frame && layout.indirect_frame >= 0) frame = pointer_at(frame, layout.indirect_frame);
    for (int depth = 0; frame && depth < kMaxFrames;
         ++depth, frame = pointer_at(frame, layout.frame_previous)) {
        const auto* code = reinterpret_cast<const char*>(
            field_at<uintptr_t>(frame, uint32_t(layout.frame_code)) & ~kReferenceTags);
        if (!code || field_at<const void*>(code, kObjectType) != code_type) continue;
        const long offset =
            layout.instruction_bytes
                ? field_at<int>(frame, uint32_t(layout.frame_instruction)) *
                      layout.instruction_bytes
                : pointer_at(frame, layout.frame_instruction) - (code + layout.code_instructions);
        if (!visit(code, int(offset))) return;
    }
}

Text& add_string(Text& text, const char* code, int32_t field) {
    static wchar_t characters[kMaxPathCharacters + 1];
    const long count = copy_characters(pointer_at(code, field), characters, kMaxPathCharacters);
    characters[count > 0 ? count : 0] = 0;
    return text.add_wide(characters);
}

FileKind kind_of(const char* path) {
    for (size_t i = file_kind_count; i--;) {
        if (strstr(path, file_kinds[i].text)) return file_kinds[i].kind;
    }
    // Generated code has a name such as <string>, and so has the job under `python -c`.
    return *path == '<' ? FileKind::installed : FileKind::users;
}

// With no frame of the user's, as in a job that is an installed package, the nearest will do.
RANKTAPE_RARE CallSite describe_stack() {
    CallSite site{nullptr, Holder::other};
    const char* chosen = nullptr;
    int chosen_offset = 0;
    FileKind chosen_kind = FileKind::runtime;
    bool is_innermost = true, is_in_runtime = true;
    Text text(kMaxLineBytes);
    walk_frames([&](const char* code, int offset) {
        text.clear();
        const FileKind kind = kind_of(add_string(text, code, layout.code_file).data());
        is_in_runtime = is_in_runtime && kind >= FileKind::runtime;
        if (kind == FileKind::distributed && is_innermost) site.holder = Holder::distributed;
        if (kind == FileKind::optimizer && is_in_runtime) site.holder = Holder::update;
        if (kind < chosen_kind) chosen = code, chosen_offset = offset, chosen_kind = kind;
        is_innermost = false;
        return kind != FileKind::users;
    });
    if (!chosen) return site;
    text.clear();
    add_string(add_string(text, chosen, layout.code_name).add(" ("), chosen, layout.code_file);
    text.add(':').add_signed(line_at(chosen, chosen_offset)).add(')');
    site.line = interned(text.data(), text.size());
    return site;
}

}  // namespace

bool read_frames_with(const FrameLayout* proven) {
    const auto bind = [](auto& pointer, const char* symbol) {
        void* address = dlsym(RTLD_DEFAULT, symbol);
        memcpy(&pointer, &address, sizeof address);
        return address != nullptr;
    };
    this_thread = nullptr;
    if (!proven) return false;
    layout = *proven;
    return bind(line_at, "PyCode_Addr2Line") && bind(copy_characters, "PyUnicode_AsWideChar") &&
           bind(code_type, "PyCode_Type") && bind(this_thread, "PyGILState_GetThisThreadState");
}

void add_file_kind(const char* text, FileKind kind) {
    const char* copy = interned(text, strlen(text));
    if (!copy || file_kind_count == kMaxFileKinds) return;
    file_kinds[file_kind_count++] = {copy, kind};
}

CallSite current_call_site() {
    uint64_t hash = 0;
    walk_frames([&hash](const char* code, int offset) {
        // The file's name tells apart code that was freed from what took its address.
        const uint64_t file = uintptr_t(pointer_at(code, layout.code_file));
        hash = hash_word(hash ^ file << 16, uintptr_t(code) ^ uint64_t(offset) << 44);
        return true;
    });
    if (!hash) return {nullptr, Holder::other};
    Stack& known = stacks[hash % kRememberedStacks];
    if (known.hash != hash) known = {hash, describe_stack()};
    return known.site;
}

const char* interned(const char* text, size_t size) {
    const uint64_t key = hash_bytes(0, text, size) | 1;
    if (const Interned* known = texts.find(key)) return known->text;
    char* copy = texts.size() < kMaxTexts ? static_cast<char*>(allocate(size + 1)) : nullptr;
    if (!copy) return nullptr;
    memcpy(copy, text, size);
    if (texts.add({key, copy})) return copy;
    release(copy);
    return nullptr;
}

}  // namespace ranktape::tensors
