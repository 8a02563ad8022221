#include "process/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "process/settings.h"

namespace ranktape {
namespace {

// Empty for none. The copier's two are owned and never freed.
char part_folder[PATH_MAX];
char spool[PATH_MAX];
char* copier_python;
char* copier_script;

// Without a supervisor to name the part, each host that gets the variables makes its own.
void name_part(char* name, size_t capacity) {
    if (const char* given = variable("RANKTAPE_PART")) {
        snprintf(name, capacity, "%s", given);
        return;
    }
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    for (char* slash; (slash = strchr(host, '/'));) *slash = '_';
    const char* token = variable("RANKTAPE_TOKEN");
    snprintf(name, capacity, "%s-%s", host, token ? token : "env");
}

int make_folders(char* path) {
    if (mkdir(path, 0777) == 0 || errno == EEXIST) return 0;
    char* slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path) return errno;
    *slash = '\0';
    const int error = make_folders(path);
    *slash = '/';
    if (error) return error;
    return mkdir(path, 0777) == 0 || errno == EEXIST ? 0 : errno;
}

// The spool lies in a shared temporary folder, where another user could have planted the name.
int make_private_folder(const char* path) {
    struct stat status;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &status) < 0) return errno;
    return S_ISDIR(status.st_mode) && status.st_uid == geteuid() ? 0 : EACCES;
}

bool copier_is_running() {
    const int fd = open(spool, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return false;
    const bool held = flock(fd, LOCK_EX | LOCK_NB) < 0;
    close(fd);
    return held;
}

// A fork that runs no atfork handlers and, with no exit signal, sends the job no SIGCHLD.
long quiet_fork() { return syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L); }

}  // namespace

bool read_destination() {
    copier_python = copy_of_variable("RANKTAPE_PYTHON");
    copier_script = copy_of_variable("RANKTAPE_COPIER");
    const char* output = variable("RANKTAPE_OUTPUT");
    if (!output) return false;
    char part[NAME_MAX + 1];
    name_part(part, sizeof part);
    char here[PATH_MAX] = "";
    if (output[0] != '/' && !getcwd(here, sizeof here)) return false;
    Text folder(PATH_MAX), spool_folder(PATH_MAX);
    folder.add(here).add(*here ? "/" : "").add(output).add("/parts/").add(part);
    if (const char* root = variable("RANKTAPE_SPOOL"))
        spool_folder.add(root).add("/ranktape-").add(part);
    set_destination(folder.data(), spool_folder.data());
    return true;
}

void set_destination(const char* part, const char* spool_folder) {
    *stpncpy(part_folder, part, sizeof part_folder - 1) = '\0';
    *stpncpy(spool, spool_folder, sizeof spool - 1) = '\0';
}

bool has_destination() { return *part_folder; }

int make_tape_folder(char* path, size_t capacity) {
    const int size = *spool ? snprintf(path, capacity, "%s", spool)
                            : snprintf(path, capacity, "%s/tapes", part_folder);
    if (size_t(size) >= capacity) return ENAMETOOLONG;
    return *spool ? make_private_folder(path) : make_folders(path);
}

void ensure_copier() {
    if (!*spool || !copier_python || !copier_script || copier_is_running()) return;
    char isolated[] = "-I";
    char* const arguments[] = {copier_python, isolated, copier_script, spool, part_folder, nullptr};
    const long middle = quiet_fork();
    if (middle == 0) {
        // Forking twice keeps the copier out of the job's waits, and a session of its own keeps it
        // alive when the job's whole group is killed.
        setsid();
        if (quiet_fork() == 0) execve(copier_python, arguments, environ);
        syscall(SYS_exit, 0);
    }
    if (middle > 0) waitpid(pid_t(middle), nullptr, __WALL);
}

}  // namespace ranktape
