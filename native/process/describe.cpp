#include "process/describe.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/small_file.h"
#include "process/secrets.h"
#include "tape/clock.h"

namespace ranktape {
namespace {

constexpr int kMostAncestors = 8;

// The only variables stored. An entry without `=` is a prefix. runformat/identity.py reads them.
constexpr const char* kStoredVariables[] = {"RANK=",
                                            "WORLD_SIZE=",
                                            "LOCAL_RANK=",
                                            "MASTER_ADDR=",
                                            "MASTER_PORT=",
                                            "TORCHELASTIC_RUN_ID=",
                                            "TORCHELASTIC_RESTART_COUNT=",
                                            "SLURM_PROCID=",
                                            "SLURM_LOCALID=",
                                            "SLURM_NTASKS=",
                                            "SLURM_STEP_NUM_TASKS=",
                                            "SLURM_JOB_ID=",
                                            "SLURM_STEP_ID=",
                                            "SLURM_RESTART_COUNT=",
                                            "OMPI_COMM_WORLD_RANK=",
                                            "OMPI_COMM_WORLD_SIZE=",
                                            "OMPI_COMM_WORLD_LOCAL_RANK=",
                                            "PMIX_RANK=",
                                            "PMIX_NAMESPACE=",
                                            "PMI_RANK=",
                                            "PMI_SIZE=",
                                            "PMI_JOBID=",
                                            "MPI_LOCALRANKID=",
                                            "HOROVOD_RANK=",
                                            "HOROVOD_SIZE=",
                                            "HOROVOD_LOCAL_RANK=",
                                            "HOROVOD_GLOO_RENDEZVOUS_ADDR=",
                                            "HOROVOD_GLOO_RENDEZVOUS_PORT=",
                                            "TRAINING_JOB_NAME=",
                                            "SKYPILOT_TASK_ID=",
                                            "RANKTAPE_JOB_ID=",
                                            "RANKTAPE_POD=",
                                            "RANKTAPE_POD_NODE=",
                                            "RANKTAPE_POD_INDEX=",
                                            "RANKTAPE_POD_GROUP=",
                                            "CUDA_VISIBLE_DEVICES=",
                                            "NVIDIA_VISIBLE_DEVICES=",
                                            "CUDA_LAUNCH_BLOCKING=",
                                            "PYTORCH_NO_CUDA_MEMORY_CACHING=",
                                            "TORCH_DISTRIBUTED_DEBUG=",
                                            "TORCH_NCCL_NAN_CHECK=",
                                            "NCCL_",
                                            "TF_CONFIG="};

// Reads a process's parent and start time. The pair (pid, start time) is never reused.
bool read_process_stat(const char* pid, long& own_pid, long& parent, unsigned long long& started) {
    char path[48], stat[1024];
    snprintf(path, sizeof path, "/proc/%s/stat", pid);
    read_small_file(path, stat, sizeof stat);
    const char* field = strrchr(stat, ')');  // the name before it may hold anything
    own_pid = atol(stat);
    for (int number = 3; field && number <= 22; ++number) {
        field = strchr(field + 1, ' ');
        if (field && number == 4) parent = atol(field);
    }
    if (field) started = strtoull(field, nullptr, 10);
    return field != nullptr;
}

void add_lineage(Text& fact) {
    fact.next_field().add("lineage=");
    char pid[24] = "self";
    long own_pid = 0, parent = 0;
    unsigned long long started = 0;
    for (int i = 0; i <= kMostAncestors && read_process_stat(pid, own_pid, parent, started); ++i) {
        fact.add(i ? " " : "").add_signed(own_pid).add(':').add_unsigned(started);
        snprintf(pid, sizeof pid, "%ld", parent);
    }
}

void add_command(Text& fact) {
    char arguments[2048];
    const size_t size = read_small_file("/proc/self/cmdline", arguments, sizeof arguments);
    CommandMasker masker;
    fact.next_field().add("command=");
    for (size_t at = 0; at < size; at += strlen(arguments + at) + 1) {
        if (at) fact.add(' ');
        masker.add_masked(arguments + at, fact);
    }
}

// Where the JSON member that starts here ends: at a comma or a brace outside its value.
const char* end_of_member(const char* at) {
    bool is_in_string = false;
    for (int depth = 0; *at; ++at) {
        if (is_in_string && *at == '\\' && at[1]) {
            ++at;
        } else if (*at == '"') {
            is_in_string = !is_in_string;
        } else if (!is_in_string) {
            if (!depth && (*at == ',' || *at == '}')) break;
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        }
    }
    return at;
}

// The rest of TF_CONFIG may carry the job's arguments.
void add_cluster_and_task(const char* json, Text& fact) {
    const char* separator = "";
    fact.add('{');
    for (const char* at = strchr(json, '{'); at && *at && *at != '}';) {
        const char* member = at + 1 + strspn(at + 1, " \t\r\n");
        at = end_of_member(member);
        if (strncmp(member, "\"cluster\"", 9) && strncmp(member, "\"task\"", 6)) continue;
        fact.add(separator).add(member, size_t(at - member));
        separator = ",";
    }
    fact.add('}');
}

void add_variables(Text& fact) {
    for (const char* stored : kStoredVariables) {
        for (char** entry = environ; entry && *entry; ++entry) {
            if (strncmp(*entry, stored, strlen(stored))) continue;
            fact.next_field().add("env.");
            if (!strcmp(stored, "TF_CONFIG=")) {
                add_cluster_and_task(*entry, fact.add(stored));
            } else {
                add_masked_variable(*entry, fact);
            }
        }
    }
}

}  // namespace

void describe_process(uint64_t forked_from, Text& fact) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, HOST_NAME_MAX);
    fact.add("process").next_field().add("host=").add(host);
    fact.next_field().add("ppid=").add_signed(getppid());
    fact.next_field().add("clock=").add(clock_is_tsc ? "tsc" : "monotonic");
    if (forked_from) fact.next_field().add("forked_from=").add_unsigned(forked_from);
    add_lineage(fact);
    add_command(fact);
    add_variables(fact);
}

}  // namespace ranktape
