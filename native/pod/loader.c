// Preloaded into each process of an injected container, where it sets the recorder's variables.
// A pod's spec could only replace the image's values; from here they are seen, and kept.
//
// kube/pod/variables.py writes its directives, each a letter, a text and a zero byte:
//   - PATTERN      the rule that follows leaves out command lines that match
//   + PATTERN      a rule: processes whose command line matches are recorded, with their children
//   = NAME=VALUE   set it
//   ? NAME=VALUE   set it, unless the job has
//   < NAME=VALUE   put it first in that list, unless it is there
//   & PATH         start NVML's relay, if the container has GPUs and no relay runs
#include <errno.h>
#include <fcntl.h>
#include <regex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

extern char** environ;

static const char kDirectivesFile[] = "/ranktape/tools/variables";
static const char kSeen[] = "/ranktape/data/seen";
static const char kRelayLock[] = "/ranktape/data/nvml.lock";

// Never freed: the environment points into it.
static char directives[1 << 16];
static const char* directives_end;

static char* next_directive(char* directive) {
    directive += strlen(directive) + 1;
    return directive < directives_end ? directive : NULL;
}

// Not getenv and setenv: bash has its own, which must not be called before its main.
static char** entry_like(const char* assignment) {
    const size_t size = strcspn(assignment, "=") + 1;
    char** entry = environ;
    while (*entry && strncmp(*entry, assignment, size)) ++entry;
    return entry;
}

static const char* value_in(const char* entry) { return entry ? strchr(entry, '=') + 1 : ""; }

static int matches(const char* pattern, const char* line) {
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB)) return 0;
    const int is_match = regexec(&compiled, line, 0, NULL, 0) == 0;
    regfree(&compiled);
    return is_match;
}

static int is_chosen(char** arguments) {
    if (directives[0] != '+' && directives[0] != '-') return 1;
    char line[4096] = "";
    for (char** word = arguments; *word; ++word) {
        if (word != arguments) strncat(line, " ", sizeof line - strlen(line) - 1);
        strncat(line, *word, sizeof line - strlen(line) - 1);
    }
    int is_left_out = 0;
    for (char* directive = directives; directive; directive = next_directive(directive)) {
        if (*directive == '-') is_left_out = is_left_out || matches(directive + 1, line);
        if (*directive != '+') continue;
        if (!is_left_out && matches(directive + 1, line)) return 1;
        is_left_out = 0;
    }
    return 0;
}

static char* put_first(char* assignment, char* entry) {
    const char* rest = value_in(entry);
    if (!*rest) return assignment;
    if (strstr(rest, value_in(assignment))) return entry;
    char* joined = malloc(strlen(assignment) + strlen(rest) + 2);
    return joined ? strcat(strcat(strcpy(joined, assignment), ":"), rest) : entry;
}

static void set_variables(void) {
    size_t count = 0, room = 1;
    while (environ[count]) ++count;
    for (char* directive = directives; directive; directive = next_directive(directive)) ++room;
    char** larger = calloc(count + room, sizeof *larger);
    if (!larger) return;
    for (size_t i = 0; i < count; ++i) larger[i] = environ[i];
    environ = larger;
    for (char* directive = directives; directive; directive = next_directive(directive)) {
        if (*directive != '=' && *directive != '?' && *directive != '<') continue;
        char** entry = entry_like(directive + 1);
        const char* own = value_in(*entry);
        if (*directive == '<') {
            *entry = put_first(directive + 1, *entry);
        } else if (*directive == '=' || !*own || !strcmp(own, "none")) {
            *entry = directive + 1;
        }
    }
}

// The sidecar cannot see which GPUs the container was given.
static void tell_sidecar(void) {
    const int fd = open(kSeen, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0) return;
    fchmod(fd, 0644);  // whatever the job's umask, since the sidecar may be another user
    const char* gpus = value_in(*entry_like("NVIDIA_VISIBLE_DEVICES="));
    const ssize_t written = write(fd, gpus, strlen(gpus));
    (void)written;
    close(fd);
}

// By system calls alone, since the shims that stand in front of libc are not set up yet.
static void run_relay(char* path, int lock) {
    syscall(SYS_setsid);
    // A pipe of the job's that stayed open here would never end for its reader.
    syscall(SYS_dup3, lock, 3, 0);
    syscall(SYS_fcntl, 3, F_SETFD, 0);
    const long null = syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    for (int fd = 0; fd < 3; ++fd) syscall(SYS_dup3, null, fd, 0);
    const long close_range = 436;  // which old headers lack, as kernels before 5.9 do
    if (syscall(close_range, 4, ~0U, 0)) {
        for (int fd = 4; fd < 4096; ++fd) syscall(SYS_close, fd);
    }
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
        char** kept = environ;
        for (char** entry = environ; *entry; ++entry) {
            if (strncmp(*entry, "RANKTAPE_", 9)) *kept++ = *entry;
        }
        *kept = NULL;
        syscall(SYS_execve, path, (char*[]){path, NULL}, environ);
    } else {
        syscall(SYS_wait4, -1, 0, 0, 0);
    }
    syscall(SYS_exit_group, 0);
}

// The job's wait() does not see a child that sends no signal at its end. An exec would undo that,
// so the relay is that child's child.
static void start_relay(char* path) {
    if (access("/dev/nvidiactl", F_OK)) return;
    const int lock = open(kRelayLock, O_RDONLY | O_CREAT | O_CLOEXEC, 0644);
    if (lock < 0) return;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
        fchmod(lock, 0644);
        if (syscall(SYS_clone, 0, 0, 0, 0, 0) == 0) run_relay(path, lock);
    }
    close(lock);
}

static char* relay_path(void) {
    char* directive = directives;
    while (directive && *directive != '&') directive = next_directive(directive);
    return directive ? directive + 1 : NULL;
}

static int read_directives(void) {
    const int fd = open(kDirectivesFile, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    const ssize_t size = read(fd, directives, sizeof directives - 1);
    close(fd);
    directives_end = directives + (size > 0 ? size : 0);
    return size > 0;
}

__attribute__((constructor)) static void load(int count, char** arguments) {
    const int job_errno = errno;
    if (count > 0 && environ && read_directives()) {
        char* relay = relay_path();
        if (relay && !strcmp(arguments[0], relay)) return;
        if (relay) start_relay(relay);
        const char* output = value_in(*entry_like("RANKTAPE_OUTPUT="));
        // Below a `ranktape profile` of the job's own, that one has the say.
        if (*output ? !strncmp(output, "/ranktape/data/", 15) : is_chosen(arguments)) {
            set_variables();
            tell_sidecar();
        }
    }
    errno = job_errno;
}
