#include "cuda/work.h"

#include "base/hash.h"
#include "cuda/activities.h"
#include "cuda/calls.h"
#include "cuda/correlation.h"
#include "cuda/cupti.h"
#include "cuda/gpu_clock.h"
#include "tape/recording.h"

namespace ranktape::cuda {
namespace {

constexpr uint32_t kNoDevice = UINT32_MAX;

// A synchronisation names only its context. Each entry is a context's id, then its device.
uint64_t context_devices[256];

uint64_t so_far;

uint64_t& entry_of(uint32_t context) { return context_devices[context % 256]; }

void learn_device(uint32_t context, uint32_t device) {
    __atomic_store_n(&entry_of(context), uint64_t(context) << 32 | device, __ATOMIC_RELAXED);
}

uint32_t device_of(uint32_t context) {
    const uint64_t entry = __atomic_load_n(&entry_of(context), __ATOMIC_RELAXED);
    return context && entry >> 32 == context ? uint32_t(entry) : kNoDevice;
}

// Unlike `hash_bytes`, this leaves the numbers in registers.
template <size_t Count>
uint64_t hash_numbers(uint64_t seed, const uint32_t (&numbers)[Count]) {
    const auto two = [&numbers](size_t at) {
        return uint64_t(at < Count ? numbers[at] : 0) << 32 |
               (at + 1 < Count ? numbers[at + 1] : 0);
    };
    uint64_t sum = Count;
#pragma GCC unroll 4
    for (size_t at = 0; at < Count; at += 4) sum += hash_pair(at, two(at), two(at + 2));
    return hash_word(seed, sum);
}

class RecordWriter {
  public:
    RecordWriter(const Recording& log, const GpuClock& clock) : log_(log), clock_(clock) {}
    ~RecordWriter() { __atomic_add_fetch(&so_far, work_, __ATOMIC_RELAXED); }

    // docs/development/tape-format.md lists each kind's numbers.
    void write(const Activity* record) {
        switch (*record) {
            case Activity::kernel:
                return write_kernel(*reinterpret_cast<const KernelRecord*>(record));
            case Activity::copy: {
                const auto& it = *reinterpret_cast<const CopyRecord*>(record);
                const uint32_t numbers[] = {it.device,    it.context,       it.stream,
                                            it.direction, it.source_memory, it.target_memory};
                return write_memory_work("memcpy", it, numbers);
            }
            case Activity::peer_copy: {
                const auto& it = *reinterpret_cast<const PeerCopyRecord*>(record);
                const uint32_t numbers[] = {it.device,        it.context,       it.stream,
                                            it.direction,     it.source_memory, it.target_memory,
                                            it.source_device, it.target_device};
                return write_memory_work("memcpy", it, numbers);
            }
            case Activity::memset: {
                const auto& it = *reinterpret_cast<const MemsetRecord*>(record);
                const uint32_t numbers[] = {it.device, it.context, it.stream, it.memory, it.value};
                return write_memory_work("memset", it, numbers);
            }
            case Activity::synchronization: {
                const auto& it = *reinterpret_cast<const SynchronizationRecord*>(record);
                const uint32_t numbers[] = {device_of(it.context), it.context, it.stream, it.type};
                Values values;
                values.add(ValueType::handle, it.event);
                return add("sync", "", numbers, it.correlation, it.start, it.end, values);
            }
            case Activity::graph: {
                const auto& it = *reinterpret_cast<const GraphRecord*>(record);
                const uint32_t numbers[] = {it.device, it.context, it.stream, it.graph};
                ++work_;
                return add("graph", "", numbers, it.correlation, it.start, it.end, Values());
            }
            case Activity::allocation: {
                const auto& it = *reinterpret_cast<const AllocationRecord*>(record);
                const uint32_t numbers[] = {it.device, it.context, it.stream, it.memory,
                                            it.operation};
                Values values;
                values.add(ValueType::bytes, it.bytes);
                values.add(ValueType::handle, it.address);
                return add("allocation", "", numbers, it.correlation, it.time, it.time, values);
            }
            case Activity::driver_call:
            case Activity::runtime_call:
                return write_call(*reinterpret_cast<const CallRecord*>(record));
            default:  // another tool in the process enabled it
                return;
        }
    }

  private:
    void write_call(const CallRecord& it) {
        const bool is_driver = it.kind == Activity::driver_call;
        const Function* function =
            function_of(is_driver ? CallbackDomain::driver : CallbackDomain::runtime, it.id);
        if (!function || is_subscribed()) return;
        const uint32_t numbers[] = {it.thread, it.result, is_driver, launches(function->role)};
        add("call", function->symbol, numbers, it.correlation, it.start, it.end, Values());
    }

    void write_kernel(const KernelRecord& it) {
        ++work_;
        if (activities::is_fragile() && !activities::is_wanted_kernel(it.correlation)) return;
        const uint32_t numbers[] = {it.device,
                                    it.context,
                                    it.stream,
                                    it.grid[0],
                                    it.grid[1],
                                    it.grid[2],
                                    it.block[0],
                                    it.block[1],
                                    it.block[2],
                                    it.registers,
                                    it.static_shared_bytes,
                                    it.dynamic_shared_bytes,
                                    it.local_bytes};
        Values values;
        if (it.graph_node) values.add(ValueType::graph_node, it.graph_node);
        learn_device(it.context, it.device);
        add("kernel", it.name ? it.name : "", numbers, it.correlation, it.start, it.end, values);
    }

    template <class Record, size_t Count>
    void write_memory_work(const char* kind, const Record& it, const uint32_t (&numbers)[Count]) {
        ++work_;
        Values values;
        values.add(ValueType::bytes, it.bytes);
        if (it.graph_node) values.add(ValueType::graph_node, it.graph_node);
        learn_device(it.context, it.device);
        add(kind, "", numbers, it.correlation, it.start, it.end, values);
    }

    template <size_t Count>
    void add(const char* kind, const char* name, const uint32_t (&numbers)[Count],
             uint32_t correlation, uint64_t start, uint64_t end, const Values& values) {
        static_assert(16 + 11 * Count <= GpuWork::kMaxNumbersBytes);
        const auto describe_name = [name](Text& text) { add_kind_and_name(text, "", name); };
        const auto describe_numbers = [kind, &numbers](Text& text) {
            text.add(kind).next_field();
            for (size_t i = 0; i < Count; ++i) text.add(i ? "," : "").add_unsigned(numbers[i]);
        };
        const uint64_t numbers_hash = hash_numbers(hash_string(kind), numbers);
        log_->add_gpu_work({make_label(hash_of_name(name), describe_name),
                            make_label(numbers_hash, describe_numbers),
                            widen_correlation(correlation), clock_.to_ns(start), clock_.to_ns(end)},
                           values);
    }

    // All the names in one buffer are alive at once, so there an address stands for its text.
    uint64_t hash_of_name(const char* name) {
        auto& known = names_[uintptr_t(name) * 0x9e3779b97f4a7c15 >> 56];
        if (known.name != name) known = {name, hash_string(name)};
        return known.hash;
    }

    const Recording& log_;
    const GpuClock clock_;
    uint64_t work_ = 0;
    struct {
        const char* name;
        uint64_t hash;
    } names_[256] = {};
};

}  // namespace

RANKTAPE_HOT void write_records(uint8_t* buffer, size_t used) {
    const GpuClock clock = GpuClock::now();
    Recording log(window::latest());
    if (!log) return;
    RecordWriter writer(log, clock);
    Activity* record = nullptr;
    Result result = kNoMoreRecords;
    while (used && (result = cupti.cuptiActivityGetNextRecord(buffer, used, &record)) == kSuccess) {
        writer.write(record);
    }
    if (result != kNoMoreRecords) log->count_problem("gpu_buffer_cut");
    size_t dropped = 0;
    if (cupti.cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped) == kSuccess && dropped) {
        log->count_problem("gpu_records_dropped", dropped);
    }
}

uint64_t work_so_far() { return __atomic_load_n(&so_far, __ATOMIC_RELAXED); }

}  // namespace ranktape::cuda
