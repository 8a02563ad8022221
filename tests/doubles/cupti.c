// A double for libcupti that keeps to its flush rules:
// - its own thread delivers only full buffers whose work has all ended;
// - a plain flush also delivers partial ones, but none that holds unfinished work;
// - a forced flush delivers everything, with unfinished times left 0 for good.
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
#define CAPTURE_GRACE_NS 50000000  // for a flush that had begun before the capture

// The build lists the headers' names.
static const char* const kNames[3][MOST_IDS] = {
#include "callback_names.h"
};

typedef struct {
    TimeFields fields;
    uint64_t start, end;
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
} faults;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, delivery = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner_pid;
static CUpti_CallbackFunc subscriber;
static bool wanted[CUPTI_CB_DOMAIN_SIZE + 1][MOST_IDS], enabled[128], finalised;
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
}

static void check_caller(void) { forbid(getpid() != owner_pid, "CUPTI in the child of a fork"); }

// A tool's own clock is taken to tick three times a nanosecond.
static uint64_t stamp(uint64_t time) {
    if (__atomic_load_n(&own_clock, __ATOMIC_RELAXED)) return 3 * time;
    return time +
           (uint64_t)(wall_offset + __atomic_load_n(&machine.clock_shift_ns, __ATOMIC_RELAXED));
}

static void on_call(const Call* call, CUpti_ApiCallbackSite site) {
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

static void add_record(const Work* work, long long number) {
    const size_t size = size_of_record(work->kind) + (size_t)faults.larger;
    Buffer* buffer = buffer_with_room(size);
    uint8_t* memory = buffer->bytes + buffer->used;
    const bool untimed = faults.zero_each && number % faults.zero_each == 0;
    buffer->timings[buffer->count++] = (Timing){
        write_record(memory, work), untimed ? NEVER : work->start, untimed ? NEVER : work->end};
    if (number == faults.cut_at) memset(memory, 0, sizeof(CUpti_ActivityKind));
    buffer->used += size;
    const uint64_t ready_at = number == faults.late_at ? work->end + 344000000 : work->end;
    if (ready_at > buffer->ready_at) buffer->ready_at = ready_at;
    if (number == faults.late_at) buffer->is_full = true;  // so later buffers overtake it
}

static void on_work(const Work* work) {
    pthread_mutex_lock(&mutex);
    const long long number = enabled[work->kind] && !faults.no_work && !finalised ? ++records : 0;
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
            if (it->start <= now) *it->fields.start = stamp(it->start - behind);
            if (it->end <= now) *it->fields.end = stamp(it->end - behind);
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
    machine.on_call = on_call, machine.on_work = on_work;
}

#define PASS_TO_REAL(function, ...) \
    if (real) return ((__typeof__(&function))dlsym(real, #function))(__VA_ARGS__)

CUptiResult cuptiGetVersion(uint32_t* version) {
    *version = faults.version ? (uint32_t)faults.version : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* time) {
    *time = stamp(now_ns(CLOCK_MONOTONIC));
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
    if (subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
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
    enabled[kind] = value;
    pthread_mutex_unlock(&mutex);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    forbid(kind == CUPTI_ACTIVITY_KIND_KERNEL, "serialising the job's kernels");
    forbid(!request, "an activity before its buffers");
    if (faults.enable && (!faults.enable_only || faults.enable_only == kind)) {
        return (CUptiResult)faults.enable;
    }
    if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) machine.traces_whole_graphs = true;
    return set_enabled(kind, true);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return set_enabled(kind, false); }

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    check_caller();
    forbid(in_buffer_callback, "a flush from a buffer's callback");
    while (faults.block_flush) pause();
    const uint64_t began = __atomic_load_n(&machine.capture_began, __ATOMIC_RELAXED);
    if (began && now_ns(CLOCK_MONOTONIC) > began + CAPTURE_GRACE_NS) {
        __atomic_store_n(&machine.capture_spoilt, true, __ATOMIC_RELAXED);
    }
    if (!__atomic_load_n(&complete, __ATOMIC_ACQUIRE)) return CUPTI_ERROR_INVALID_OPERATION;
    deliver(true, flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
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

CUptiResult cuptiFinalize(void) {
    forbid(true, "cuptiFinalize, which races with the job's threads");
    return CUPTI_SUCCESS;
}
