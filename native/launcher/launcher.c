// The `ranktape` command on Linux. It runs `ranktape-python`, which lies beside it, having noted
// what Python's start would destroy and set aside what would derail it. startup.py reads the notes.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static const char kProgram[] = "/ranktape-python";

// These say where a user's packages are and how streams are written, so they are for any Python.
static const char* const kForAnyPython[] = {
    "PYTHONUSERBASE=",      "PYTHONNOUSERSITE=", "PYTHONDONTWRITEBYTECODE=", "PYTHONUTF8=",
    "PYTHONPYCACHEPREFIX=", "PYTHONIOENCODING=", "PYTHONUNBUFFERED="};

static bool starts_with(const char* text, const char* prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

// An install by `pip --prefix`, or by a cluster's module system, is found only through PYTHONPATH.
static bool leads_to_ranktape(const char* folders) {
    for (const char* end;; folders = end + 1) {
        end = strchrnul(folders, ':');
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/ranktape/startup.py", (int)(end - folders), folders);
        if (access(path, F_OK) == 0) return true;
        if (!*end) return false;
    }
}

static bool is_for_the_job_alone(const char* entry) {
    for (size_t i = 0; i < sizeof kForAnyPython / sizeof *kForAnyPython; ++i) {
        if (starts_with(entry, kForAnyPython[i])) return false;
    }
    if (starts_with(entry, "PYTHONPATH=")) return !leads_to_ranktape(strchr(entry, '=') + 1);
    return starts_with(entry, "PYTHON");
}

static int if_ignored(int number) {
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN ? number : 0;
}

static bool prepare_environment(void) {
    for (char** entry = environ; *entry; ++entry) {
        if (is_for_the_job_alone(*entry) && asprintf(entry, "RANKTAPE_SAVED_%s", *entry) < 0)
            return false;
    }
    char ignored[32];
    snprintf(ignored, sizeof ignored, "%d %d", if_ignored(SIGPIPE), if_ignored(SIGXFSZ));
    return setenv("RANKTAPE_IGNORED_SIGNALS", ignored, 1) == 0;
}

int main(int count, char** arguments) {
    static char path[PATH_MAX + sizeof kProgram];
    if (count > 0 &&
        (realpath((const char*)getauxval(AT_EXECFN), path) || realpath("/proc/self/exe", path))) {
        strcpy(strrchr(path, '/'), kProgram);
        if (prepare_environment()) execv(path, arguments);
    }
    fprintf(stderr, "ranktape: cannot run %s: %s. Install ranktape again.\n", path,
            strerror(errno));
    return 126;
}

#ifdef RANKTAPE_FIRST_GLIBC
// glibc 2.34 gave this function a new version. The old one does as well, without constructors.
int old_start_main(void*, int, char**, void*, void*, void*, void*);
__asm__(".symver old_start_main, __libc_start_main@" RANKTAPE_FIRST_GLIBC);

int __wrap___libc_start_main(void* entry, int count, char** arguments, void* init, void* fini,
                             void* loader_fini, void* stack_end) {
    return old_start_main(entry, count, arguments, init, fini, loader_fini, stack_end);
}
#endif
