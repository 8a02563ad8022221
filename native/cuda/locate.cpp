#include "cuda/locate.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "process/settings.h"

namespace ranktape::cuda {
namespace {

constexpr int kNewestMajor = 13;
constexpr int kOldestMajor = 11;

// What the libraries in the process say about where CUPTI may be, and which one fits.
struct Clues {
    Text mapped_cupti{PATH_MAX};
    Text folders{64 * PATH_MAX};  // each ends in a slash and a NUL
    int runtime_major = 0;
    int driver_major = kNewestMajor;

    void add_folder(const char* root, size_t root_size, const char* rest) {
        Text folder(PATH_MAX);
        folder.add(root, root_size).add(rest);
        if (!memmem(folders.data(), folders.size(), folder.data(), folder.size() + 1)) {
            folders.add(folder.data()).next_field();
        }
    }
    void add_toolkit(const char* root) {
        if (!root) return;
        add_folder(root, strlen(root), "/extras/CUPTI/lib64/");
        add_folder(root, strlen(root), "/lib64/");
        add_folder(root, strlen(root), "/lib/");
    }
};

const char* file_name(const char* path) {
    const char* slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

// CUDA may not be asked during injection, but the driver's real file bears its release.
int newest_major_for_driver(const char* path) {
    char real[PATH_MAX];
    int release = 0;
    if (realpath(path, real)) sscanf(file_name(real), "libcuda.so.%d", &release);
    if (release < 400 || release >= 580) return kNewestMajor;
    return release >= 525 ? 12 : 11;
}

int look_at_library(dl_phdr_info* library, size_t, void* found) {
    Clues& clues = *static_cast<Clues*>(found);
    const char* path = library->dlpi_name ? library->dlpi_name : "";
    const char* name = file_name(path);
    if (!strncmp(name, "libcupti", 8) && !clues.mapped_cupti.size()) clues.mapped_cupti.add(path);
    if (!strncmp(name, "libcuda.so", 10)) clues.driver_major = newest_major_for_driver(path);
    // Wheels put a hash before the ending, as in libcudart-d0da41ae.so.11.0.
    if (!strncmp(name, "libcudart", 9)) {
        if (const char* ending = strstr(name, ".so.")) clues.runtime_major = atoi(ending + 4);
        clues.add_folder(path, size_t(name - path), "");
        clues.add_folder(path, size_t(name - path), "../extras/CUPTI/lib64/");
    }
    // The recorder is one of these libraries, so a wheel beside ranktape is found too.
    if (const char* packages = strstr(path, "-packages/")) {
        const size_t root_size = size_t(packages - path) + strlen("-packages");
        clues.add_folder(path, root_size, "/nvidia/cu13/lib/");
        clues.add_folder(path, root_size, "/nvidia/cuda_cupti/lib/");
    }
    return 0;
}

void* open_file(const char* file, Text& path) {
    void* library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    link_map* mapped = nullptr;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, &mapped) == 0) path.add(mapped->l_name);
    return library;
}

// In CUDA 11 each minor release has a name of its own.
void* open_in(const char* folder, int major, Text& path) {
    for (int minor = major == 11 ? 8 : 0; minor >= 0; --minor) {
        Text file(PATH_MAX);
        file.add(folder).add("libcupti.so.").add_signed(major);
        if (major == 11) file.add('.').add_signed(minor);
        if (void* library = open_file(file.data(), path)) return library;
    }
    return nullptr;
}

void* open_major(const Clues& clues, int major, Text& path) {
    const char* const end = clues.folders.data() + clues.folders.size();
    for (const char* folder = clues.folders.data(); folder < end; folder += strlen(folder) + 1) {
        if (void* library = open_in(folder, major, path)) return library;
    }
    return open_in("", major, path);
}

}  // namespace

int driver_major() {
    Clues clues;
    dl_iterate_phdr(look_at_library, &clues);
    return clues.driver_major;
}

void* open_cupti(Text& path, Text& failure) {
    Clues clues;
    dl_iterate_phdr(look_at_library, &clues);
    const char* chosen = variable("RANKTAPE_CUPTI");
    if (!chosen && clues.mapped_cupti.size()) chosen = clues.mapped_cupti.data();
    if (chosen) {
        void* library = open_file(chosen, path);
        if (!library) failure.add(dlerror());
        return library;
    }
    clues.add_toolkit(variable("CUDA_HOME"));
    clues.add_toolkit(variable("CUDA_PATH"));
    clues.add_toolkit(variable("CONDA_PREFIX"));
    clues.add_toolkit("/usr/local/cuda");
    void* library = clues.runtime_major ? open_major(clues, clues.runtime_major, path) : nullptr;
    for (int major = clues.driver_major; !library && major >= kOldestMajor; --major) {
        library = open_major(clues, major, path);
    }
    dlerror();  // the job may be about to ask for an error of its own
    if (!library) failure.add("none for CUDA ").add_signed(clues.driver_major).add(" or earlier");
    return library;
}

}  // namespace ranktape::cuda
