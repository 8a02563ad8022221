#include "process/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "process/settings.h"

namespace ranktape {
namespace {

// Empty for none. The last three are owned and never freed.
char part_folder[PATH_MAX];
char spool[PATH_MAX];
char* copier_python;
char* copier_script;
char* session_folder;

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

bool is_served(const char* folder) {
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return false;
    const bool held = flock(fd, LOCK_EX | LOCK_NB) < 0;
    close(fd);
    return held;
}

// A fork that runs no atfork handlers and, with no exit signal, sends the job no SIGCHLD.
long quiet_fork() { return syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L); }

void start_copier(uint64_t space_share_ppm) {
    if (!copier_python || !copier_script) return;
    char isolated[] = "-I", share[24];
    snprintf(share, sizeof share, "%llu", static_cast<unsigned long long>(space_share_ppm));
    char* const arguments[] = {copier_python, isolated, copier_script, spool,
                               part_folder,   share,    nullptr};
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

void send_descriptor(int connection, int fd, const char* text) {
    alignas(cmsghdr) char space[CMSG_SPACE(sizeof fd)] = {};
    iovec data = {const_cast<char*>(text), strlen(text)};
    msghdr message = {nullptr, 0, &data, 1, space, sizeof space, 0};
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    sendmsg(connection, &message, MSG_NOSIGNAL);
}

}  // namespace

bool read_destination() {
    copier_python = copy_of_variable("RANKTAPE_PYTHON");
    copier_script = copy_of_variable("RANKTAPE_COPIER");
    session_folder = copy_of_variable("RANKTAPE_CONTROL");
    if (char* slash = session_folder ? strrchr(session_folder, '/') : nullptr) *slash = '\0';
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

bool has_spool() { return *spool; }

int make_tape_folder(char* path, size_t capacity) {
    const int size = *spool ? snprintf(path, capacity, "%s", spool)
                            : snprintf(path, capacity, "%s/tapes", part_folder);
    if (size_t(size) >= capacity) return ENAMETOOLONG;
    return *spool ? make_private_folder(path) : make_folders(path);
}

void ensure_copier(uint64_t space_share_ppm) {
    if (*spool && !is_served(spool)) start_copier(space_share_ppm);
}

void ensure_reclaimer(uint64_t space_share_ppm) {
    char tapes[PATH_MAX];
    if (!*spool && !make_tape_folder(tapes, sizeof tapes) && !is_served(tapes))
        start_copier(space_share_ppm);
}

void send_to_supervisor(const char* tape) {
    if (*spool || !session_folder) return;
    // The tape is opened anew, since the writer's own descriptor carries the lock that says it
    // lives. The folder is opened since a socket's address holds only 108 bytes.
    const int fds[] = {open(session_folder, O_PATH | O_CLOEXEC), open(tape, O_RDONLY | O_CLOEXEC),
                       socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    const auto [folder, file, connection] = fds;
    sockaddr_un address = {AF_UNIX, ""};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/tapes", folder);
    if (connect(connection, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0)
        send_descriptor(connection, file, tape);
    for (const int fd : fds) {
        if (fd >= 0) close(fd);
    }
}

}  // namespace ranktape
