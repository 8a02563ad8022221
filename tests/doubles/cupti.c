// A double for libcupti that keeps to its flush rules:
// - its own thread delivers only full buffers whose work has all ended;
// - a plain flush also delivers partial ones, but none that holds unfinished work;
// - a forced flush delivers everything, and unfinished work has neither time, as on an H100.
// FAKE_CUPTI lists faults; see `read_faults`. With FAKE_REAL_CUPTI, NVIDIA's library walks the
// buffers and names the calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "cupti_records.h"
#include "faults.h"

#define MOST_IDS 1024
// As reported of 13.0: each of the pool's buffers of GPU memory times so many kernels of graphs,
// and is never used again.
#define POOL_BUFFER_BYTES 3200000
#define KERNELS_PER_POOL_BUFFER 112500

// The build lists the headers' names.
static const char* const kNames[3][MOST_IDS] = {
#include "callback_names.h"
};

typedef struct {
    TimeFields fields;
    uint64_t start, end;
    bool is_on_old_clock;
} Timing;

typedef struct Buffer {
    struct Buffer* next;
    uint8_t* bytes;
    size_t size, used, count;
    uint64_t ready_at;
    pthread_t owner;
    bool is_full;
    Timing timings[];
} Buffer;

static struct {
    long long version, subscribe, enable, enable_only, drop_each, zero_each, cut_at, late_at;
    long long fatal_at, no_work, block_flush, larger, newest_first, behind_ns;
    long long old_clock_each, unsettled_ns, graph_leak, flush_ms, most_flushes;
    long long gives_starts, waits_for_copies;
} faults;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, delivery = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner_pid;
static CUpti_CallbackFunc subscriber;
static bool wanted[CUPTI_CB_DOMAIN_SIZE + 1][MOST_IDS], enabled[128], finalised;
static bool muted[CUPTI_CB_DOMAIN_SIZE + 1][MOST_IDS], skips_unfinished_queries;
static CUpti_ActivityThreadIdType thread_ids;
static size_t pool_limit = 250, graph_kernels;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static CUpti_TimestampCallbackFunc own_clock;
static Buffer *buffers, *newest;
static long long records;
static size_t dropped;
static int64_t wall_offset;
static void* real;
static __thread bool in_buffer_callback;

static void read_faults(void) {
#define READ(name) faults.name = setting("FAKE_CUPTI", #name)
    READ(version), READ(subscribe), READ(enable), READ(enable_only), READ(drop_each);
    READ(zero_each), READ(cut_at), READ(late_at), READ(fatal_at), READ(no_work);
    READ(block_flush), READ(larger), READ(newest_first), READ(behind_ns);
    READ(old_clock_each), READ(unsettled_ns), READ(graph_leak), READ(flush_ms), READ(most_flushes);
    READ(gives_starts), READ(waits_for_copies);
}

static void check_caller(void) { forbid(getpid() != owner_pid, "CUPTI in the child of a fork"); }

// A tool's own clock is taken to tick three times a nanosecond.
static uint64_t stamp(uint64_t time, bool is_on_old_clock) {
    if (__atomic_load_n(&own_clock, __ATOMIC_RELAXED) && !is_on_old_clock) return 3 * time;
    return time +
           (uint64_t)(wall_offset + __atomic_load_n(&machine.clock_shift_ns, __ATOMIC_RELAXED));
}

static void on_work(const Work* work);

// Only the outermost call gets a record, once it has returned. That needs no subscription.
static void record_call(const Call* call, CUpti_ApiCallbackSite site) {
    static __thread uint64_t start;
    static __thread int depth;
    const CUpti_ActivityKind kind = call->domain == CUPTI_CB_DOMAIN_DRIVER_API
                                        ? CUPTI_ACTIVITY_KIND_DRIVER
                                        : CUPTI_ACTIVITY_KIND_RUNTIME;
    const bool is_outermost = site == CUPTI_API_ENTER ? !depth++ : depth && !--depth;
    if (!is_outermost) return;
    const bool is_wanted = __atomic_load_n(&enabled[kind], __ATOMIC_RELAXED) &&
                           !__atomic_load_n(&muted[call->domain][call->id], __ATOMIC_RELAXED);
    if (site == CUPTI_API_ENTER) {
        start = is_wanted ? now_ns(CLOCK_MONOTONIC) : 0;
    } else if (start && is_wanted) {
        const bool by_tid = __atomic_load_n(&thread_ids, __ATOMIC_RELAXED);
        on_work(&(Work){.kind = kind,
                        .type = call->id,
                        .correlation = call->correlation,
                        .start = start,
                        .end = now_ns(CLOCK_MONOTONIC),
                        .result = call->result,
                        .thread = by_tid ? (uint32_t)gettid() : (uint32_t)pthread_self()});
    }
}

static void on_call(const Call* call, CUpti_ApiCallbackSite site) {
    record_call(call, site);
    const CUpti_CallbackFunc callback = __atomic_load_n(&subscriber, __ATOMIC_ACQUIRE);
    if (!callback || !__atomic_load_n(&wanted[call->domain][call->id], __ATOMIC_ACQUIRE)) return;
    uint32_t result = call->result;
    uint64_t scratch;
    const CUpti_CallbackData data = {
        .callbackSite = site,
        .functionName = kNames[call->domain][call->id],
        .functionReturnValue = site == CUPTI_API_EXIT ? &result : NULL,
        .symbolName = call->kernel ? call->kernel : (const char*)1,  // only a launch's is valid
        .correlationData = &scratch,
        .correlationId = call->correlation};
    callback(NULL, call->domain, call->id, &data);
}

// From CUDA 13 each thread fills a buffer of its own.
static Buffer* buffer_with_room(size_t size) {
    Buffer* open = newest;
    if (CUPTI_API_VERSION >= 130000 && open && !pthread_equal(open->owner, pthread_self())) {
        for (open = buffers; open; open = open->next) {
            if (!open->is_full && pthread_equal(open->owner, pthread_self())) break;
        }
    }
    if (open && !open->is_full && open->used + size <= open->size) return open;
    if (open) open->is_full = true;
    uint8_t* bytes = NULL;
    size_t capacity = 0, most = 0;
    forbid(!request, "an activity with no buffers");
    in_buffer_callback = true;
    request(&bytes, &capacity, &most);
    in_buffer_callback = false;
    forbid(!bytes || (uintptr_t)bytes % 8, "a buffer that is missing or misaligned");
    Buffer* buffer = malloc(sizeof *buffer + capacity / 40 * sizeof(Timing));
    *buffer =
        (Buffer){.bytes = memset(bytes, 0, capacity), .size = capacity, .owner = pthread_self()};
    *(newest ? &newest->next : &buffers) = buffer;
    return newest = buffer;
}

static void fail_fatally(void) {
    __atomic_store_n(&finalised, true, __ATOMIC_RELAXED);
#if CUPTI_API_VERSION >= 22
    const CUpti_StateData state = {.notification = {CUPTI_ERROR_UNKNOWN, "simulated"}};
    if (wanted[CUPTI_CB_DOMAIN_STATE][CUPTI_CBID_STATE_FATAL_ERROR]) {
        subscriber(NULL, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &state);
    }
#endif
    __atomic_store_n(&subscriber, NULL, __ATOMIC_RELEASE);
}

static bool exhausts_pool(const Work* work) {
    if (!faults.graph_leak || !work->graph_node) return false;
    const size_t taken = 1 + graph_kernels++ / KERNELS_PER_POOL_BUFFER;
    if (taken > pool_limit) return true;
    __atomic_store_n(&machine.tool_bytes, taken * POOL_BUFFER_BYTES, __ATOMIC_RELAXED);
    return false;
}

static void add_record(const Work* work, long long number) {
    const size_t size = size_of_record(work->kind) + (size_t)faults.larger;
    Buffer* buffer = buffer_with_room(size);
    uint8_t* memory = buffer->bytes + buffer->used;
    const bool untimed =
        (faults.zero_each && number % faults.zero_each == 0) || exhausts_pool(work);
    buffer->timings[buffer->count++] = (Timing){
        write_record(memory, work), untimed ? NEVER : work->start, untimed ? NEVER : work->end,
        faults.old_clock_each && number % faults.old_clock_each == 0};
    if (number == faults.cut_at) memset(memory, 0, sizeof(CUpti_ActivityKind));
    buffer->used += size;
    const uint64_t ready_at = number == faults.late_at ? work->end + 344000000 : work->end;
    if (ready_at > buffer->ready_at) buffer->ready_at = ready_at;
    if (number == faults.late_at) buffer->is_full = true;  // so later buffers overtake it
}

static void on_work(const Work* work) {
    pthread_mutex_lock(&mutex);
    const bool is_skipped = faults.no_work || (work->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION &&
                                               work->result && skips_unfinished_queries);
    const long long number = enabled[work->kind] && !is_skipped && !finalised ? ++records : 0;
    if (number && faults.drop_each && number % faults.drop_each == 0) {
        ++dropped;
    } else if (number) {
        add_record(work, number);
    }
    pthread_mutex_unlock(&mutex);
    if (number && number == faults.fatal_at) fail_fatally();
}

static Buffer* take_deliverable(bool partial, bool forced, uint64_t now) {
    Buffer *taken = NULL, **after_taken = &taken;
    pthread_mutex_lock(&mutex);
    newest = NULL;
    for (Buffer **link = &buffers, *buffer; (buffer = *link);) {
        if (finalised || !(forced || ((partial || buffer->is_full) && buffer->ready_at <= now))) {
            link = &(newest = buffer)->next;
            continue;
        }
        *link = buffer->next;
        if (faults.newest_first) after_taken = &taken;
        buffer->next = *after_taken;
        *after_taken = buffer;
        after_taken = &buffer->next;
    }
    pthread_mutex_unlock(&mutex);
    return taken;
}

static void deliver(bool partial, bool forced) {
    pthread_mutex_lock(&delivery);
    const uint64_t now = now_ns(CLOCK_MONOTONIC), behind = (uint64_t)faults.behind_ns;
    for (Buffer *buffer = take_deliverable(partial, forced, now), *next; buffer; buffer = next) {
        for (const Timing* it = buffer->timings; it < buffer->timings + buffer->count; ++it) {
            if ((faults.gives_starts ? it->start : it->end) <= now)
                *it->fields.start = stamp(it->start - behind, it->is_on_old_clock);
            if (it->end <= now) *it->fields.end = stamp(it->end - behind, it->is_on_old_clock);
        }
        in_buffer_callback = true;
        __atomic_load_n(&complete, __ATOMIC_ACQUIRE)(NULL, 0, buffer->bytes, buffer->size,
                                                     buffer->used);
        in_buffer_callback = false;
        next = buffer->next;
        free(buffer);
    }
    pthread_mutex_unlock(&delivery);
}

static void* keep_delivering(void* unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;; sleep_ns(2000000)) deliver(false, false);
    return unused;
}

static void start_worker(void) {
    pthread_t worker;
    pthread_create(&worker, NULL, keep_delivering, NULL);
    pthread_detach(worker);
}

__attribute__((constructor)) static void attach(void) {
    read_faults();
    owner_pid = getpid();
    wall_offset = (int64_t)(now_ns(CLOCK_REALTIME) - now_ns(CLOCK_MONOTONIC));
    if (getenv("FAKE_REAL_CUPTI")) {
        real = dlopen(getenv("FAKE_REAL_CUPTI"), RTLD_NOW | RTLD_DEEPBIND);
        forbid(!real, "a real CUPTI that does not load");
    }
    if (!machine.on_call) machine.on_call = on_call, machine.on_work = on_work;
}

#define PASS_TO_REAL(function, ...) \
    if (real) return ((__typeof__(&function))dlsym(real, #function))(__VA_ARGS__)

CUptiResult cuptiGetVersion(uint32_t* version) {
    *version = faults.version ? (uint32_t)faults.version : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
    *time = stamp(now_ns(CLOCK_MONOTONIC), false);
    if (!__atomic_load_n(&machine.has_started, __ATOMIC_ACQUIRE)) *time += faults.unsettled_ns;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    __atomic_store_n(&own_clock, clock, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                           void* user) {
    (void)user;
    if (faults.subscribe) return (CUptiResult)faults.subscribe;
    // The driver serves one copy of the library, even after that has unsubscribed.
    if (subscriber || machine.on_call != on_call)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    __atomic_store_n(&subscriber, callback, __ATOMIC_RELEASE);
    *handle = (CUpti_SubscriberHandle)callback;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    forbid(handle != (CUpti_SubscriberHandle)subscriber, "ending another's subscription");
    __atomic_store_n(&subscriber, NULL, __ATOMIC_RELEASE);
    memset(wanted, 0, sizeof wanted);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
    PASS_TO_REAL(cuptiGetCallbackName, domain, id, name);
    *name = domain <= CUPTI_CB_DOMAIN_RUNTIME_API && id < MOST_IDS ? kNames[domain][id] : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    if (!handle || domain >= CUPTI_CB_DOMAIN_SIZE || id >= MOST_IDS)
        return CUPTI_ERROR_INVALID_PARAMETER;
    __atomic_store_n(&wanted[domain][id], enable, __ATOMIC_RELEASE);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
    pthread_mutex_lock(&mutex);
    request = on_request;
    __atomic_store_n(&complete, on_complete, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&mutex);
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_worker);
    return CUPTI_SUCCESS;
}

static CUptiResult set_enabled(CUpti_ActivityKind kind, bool value) {
    check_caller();
    pthread_mutex_lock(&mutex);
    __atomic_store_n(&enabled[kind], value, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&mutex);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    forbid(kind == CUPTI_ACTIVITY_KIND_KERNEL, "serialising the job's kernels");
    if (faults.enable && (!faults.enable_only || faults.enable_only == kind)) {
        return (CUptiResult)faults.enable;
    }
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
        forbid(__atomic_load_n(&machine.has_started, __ATOMIC_ACQUIRE),
               "turning whole graphs on after cuInit, which crashed jobs on an H100");
        __atomic_store_n(&machine.traces_whole_graphs, true, __ATOMIC_RELAXED);
    }
    if (kind == CUPTI_ACTIVITY_KIND_DRIVER || kind == CUPTI_ACTIVITY_KIND_RUNTIME) {
        const bool is_driver = kind == CUPTI_ACTIVITY_KIND_DRIVER;
        bool* ids = muted[is_driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API];
        for (int id = 0; id < MOST_IDS; ++id) __atomic_store_n(&ids[id], false, __ATOMIC_RELAXED);
    }
    return set_enabled(kind, true);
}

static bool is_ranktape(const void* address) {
    Dl_info found;
    return dladdr(address, &found) && strstr(found.dli_fname, "libranktape");
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    forbid(faults.version == 130000 && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL &&
               is_ranktape(__builtin_return_address(0)),
           "turning kernels off, which may deadlock in 13.0.48");
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) {
        __atomic_store_n(&machine.traces_whole_graphs, false, __ATOMIC_RELAXED);
    }
    return set_enabled(kind, false);
}

#if CUPTI_API_VERSION >= 23
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
    __atomic_store_n(&muted[CUPTI_CB_DOMAIN_DRIVER_API][id], !enable, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
    __atomic_store_n(&muted[CUPTI_CB_DOMAIN_RUNTIME_API][id], !enable, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}
#endif

#if CUPTI_API_VERSION >= 26
CUptiResult cuptiActivityEnableAllSyncRecords(uint8_t enable) {
    pthread_mutex_lock(&mutex);
    skips_unfinished_queries = !enable;
    pthread_mutex_unlock(&mutex);
    return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    __atomic_store_n(&thread_ids, type, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType* type) {
    *type = __atomic_load_n(&thread_ids, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* size,
                                      void* value) {
    if (attribute != CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT) return CUPTI_SUCCESS;
    if (*size != sizeof pool_limit) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
    pthread_mutex_lock(&mutex);
    pool_limit = *(size_t*)value;
    pthread_mutex_unlock(&mutex);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    static long long flushes;
    check_caller();
    forbid(in_buffer_callback, "a flush from a buffer's callback");
    forbid(__atomic_load_n(&machine.is_starting, __ATOMIC_ACQUIRE), "a flush during cuInit");
    forbid(faults.most_flushes && ++flushes > faults.most_flushes, "a flush that crashed");
    while (faults.block_flush) pause();
    while (faults.waits_for_copies && __atomic_load_n(&machine.blocked_copies, __ATOMIC_SEQ_CST))
        sleep_ns(1000000);
    if (!__atomic_load_n(&complete, __ATOMIC_ACQUIRE)) return CUPTI_ERROR_INVALID_OPERATION;
    __atomic_add_fetch(&machine.flushes, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&machine.is_capturing, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&machine.capture_spoilt, true, __ATOMIC_RELAXED);
    }
    if (faults.flush_ms) sleep_ns((uint64_t)faults.flush_ms * 1000000);
    deliver(true, flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    __atomic_sub_fetch(&machine.flushes, 1, __ATOMIC_SEQ_CST);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* bytes, size_t used, CUpti_Activity** record) {
    PASS_TO_REAL(cuptiActivityGetNextRecord, bytes, used, record);
    uint8_t* next =
        *record ? (uint8_t*)*record + size_of_record((*record)->kind) + faults.larger : bytes;
    if (next >= bytes + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (!size_of_record(((CUpti_Activity*)next)->kind)) return CUPTI_ERROR_INVALID_KIND;
    *record = (CUpti_Activity*)next;
    return CUPTI_SUCCESS;
}

// This takes the lock that is held while a buffer is requested, as the real one does.
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t* count) {
    (void)context, (void)stream;
    pthread_mutex_lock(&mutex);
    *count = dropped;
    dropped = 0;
    pthread_mutex_unlock(&mutex);
    return CUPTI_SUCCESS;
}

// Proton and XLA end their sessions so. The next client starts afresh, correlation ids included.
CUptiResult cuptiFinalize(void) {
    forbid(is_ranktape(__builtin_return_address(0)),
           "cuptiFinalize, which races with the job's threads");
    for (int kind = 0; kind < 128; ++kind) set_enabled(kind, false);
    __atomic_store_n(&subscriber, NULL, __ATOMIC_RELEASE);
    __atomic_store_n(&own_clock, NULL, __ATOMIC_RELAXED);
    __atomic_store_n(&machine.last_correlation, 0, __ATOMIC_RELAXED);
    return CUPTI_SUCCESS;
}
