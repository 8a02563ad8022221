// Finds the user's line that the calling thread is in. The caller holds the tracker's lock.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ranktape::tensors {

// agent/frameworks/pytorch/tensors.py has the numbers of those that it assigns.
enum class Holder : uint8_t {
    other,
    parameters,
    buffers,
    gradients,
    optimizer,
    activations,
    backward,
    update,
    distributed,
};

// What a file is, if its path has some text in it. The agent gives the texts.
enum class FileKind : uint8_t { users, installed, framework, runtime, optimizer, distributed };

// Offsets into CPython's structures, in bytes. agent/frame_layout.py proves them.
struct FrameLayout {
    int32_t thread_frame;
    int32_t indirect_frame;  // negative if the thread points at its frame itself
    int32_t frame_code;
    int32_t frame_previous;
    int32_t frame_instruction;
    int32_t instruction_bytes;  // if the frame has an index; 0 if it has a pointer
    int32_t code_instructions;
    int32_t code_file;
    int32_t code_name;
};

struct CallSite {
    const char* line;  // "function (file:line)", or null
    Holder holder;     // as far as the frames show it
};

// With null, or if this gives false, no frame is read.
bool read_frames_with(const FrameLayout* layout);
// The last text that was added and is in a path decides.
void add_file_kind(const char* text, FileKind kind);
CallSite current_call_site();

// The one lasting copy of a text, or null if there are too many.
const char* interned(const char* text, size_t size);

}  // namespace ranktape::tensors
