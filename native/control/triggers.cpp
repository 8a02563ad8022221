#include "control/triggers.h"

#include <string.h>

#include "control/window.h"
#include "monitor/history.h"
#include "process/core_time.h"
#include "process/secrets.h"
#include "process/settings.h"
#include "tape/clock.h"
#include "tape/label.h"
#include "tape/tape.h"

namespace ranktape::triggers {
namespace {

constexpr uint32_t kMostNamesSeen = 200;
constexpr uint64_t kSampledSteps = 5;

// Guarded by the tape's lock.
struct Progress {
    uint32_t arming;
    uint32_t begun, ended;
    uint64_t named_steps;
    bool counts_steps;
} own;

uint64_t optimizer_steps;
uint64_t names_seen[2 * kMostNamesSeen];
uint32_t name_count;
void (*followers[2])();

void tell_followers() {
    for (auto& follower : followers) {
        if (auto follow = __atomic_load_n(&follower, __ATOMIC_ACQUIRE)) follow();
    }
}

Progress& progress(const TapeLock&) {
    if (own.arming != control->arming) own = {control->arming, 0, 0, 0, false};
    return own;
}

bool hold() {
    TapeLock lock;
    Progress& it = progress(lock);
    if (it.begun > it.ended || (control->most_ranges && it.begun == control->most_ranges))
        return false;
    ++it.begun;
    __atomic_add_fetch(&control->ranges_begun, 1, __ATOMIC_RELAXED);
    control->change(ControlPage::Change::hold);
    return true;
}

bool let_go() {
    TapeLock lock;
    Progress& it = progress(lock);
    if (it.begun == it.ended || control->ignores_ends) return false;
    if (++it.ended > __atomic_load_n(&control->most_ended, __ATOMIC_RELAXED)) {
        __atomic_store_n(&control->most_ended, it.ended, __ATOMIC_RELAXED);
    }
    control->change(ControlPage::Change::let_go);
    return true;
}

bool begin_range() {
    if (!hold()) return false;
    window::follow(true);
    tell_followers();
    return true;
}

void end_range() {
    if (!let_go()) return;
    window::follow();
    tell_followers();
}

void begin_step(uint64_t step) {
    const bool is_chosen = step >= control->first_step && step < control->end_step;
    bool is_first;
    {
        TapeLock lock;
        is_first = !progress(lock).counts_steps;
        own.counts_steps = true;
    }
    if (!(is_chosen ? hold() : let_go()) && !is_first) return;
    window::keep_to_own_steps(is_chosen);
    tell_followers();
}

// A few steps from each power of ten, on which all ranks agree without a word.
bool is_sampled(uint64_t step) {
    uint64_t power = 10;
    while (power <= step / 10) power *= 10;
    return step >= power && step - power < kSampledSteps;
}

void choose_detail(uint64_t step) {
    const auto load = [](const auto& shared) { return __atomic_load_n(&shared, __ATOMIC_RELAXED); };
    const bool is_chosen = is_sampled(step) || (step >= load(control->first_detailed) &&
                                                step < load(control->end_detailed));
    if (is_chosen == window::is_detailed()) return;
    const int64_t now_ns = clock_ns(CLOCK_REALTIME);
    if (!is_chosen) {
        __atomic_store_n(&control->detail_ended_ns, now_ns, __ATOMIC_RELAXED);
    } else if (load(control->detail_began_ns) <= load(control->detail_ended_ns) ||
               load(control->detail_step) > step) {  // the last was cut short by a restart
        __atomic_store_n(&control->detail_step, step, __ATOMIC_RELAXED);
        __atomic_store_n(&control->detail_began_ns, now_ns, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&window::state.is_coarse, !is_chosen, __ATOMIC_RELAXED);
    tell_followers();
}

// So that a window that never opens can say which names it might have had.
void remember_name(const char* domain, const char* name, uint64_t hash) {
    if (__atomic_load_n(&control->ranges_begun, __ATOMIC_RELAXED)) return;
    for (uint64_t at = hash; __atomic_load_n(&name_count, __ATOMIC_RELAXED) < kMostNamesSeen;
         ++at) {
        uint64_t& slot = names_seen[at % (2 * kMostNamesSeen)];
        uint64_t known = __atomic_load_n(&slot, __ATOMIC_RELAXED);
        if (known == hash) return;
        if (known || !__atomic_compare_exchange_n(&slot, &known, hash, false, __ATOMIC_RELAXED,
                                                  __ATOMIC_RELAXED)) {
            continue;
        }
        __atomic_add_fetch(&name_count, 1, __ATOMIC_RELAXED);
        Text fact(256);
        fact.add("seen").next_field().add("name=").add(name).add(*domain ? "@" : "").add(domain);
        mask_urls(fact);
        return tape::write_fact(fact);
    }
}

}  // namespace

uint64_t dismissed[1024];

void on_profiler_start() {
    if (control->trigger == Trigger::profiler_calls) begin_range();
}

void on_profiler_stop() {
    if (control->trigger == Trigger::profiler_calls) end_range();
}

bool on_range(const char* domain, const char* name, uint64_t hash) {
    const uint64_t verdict = dismissal(hash);  // of the trigger that is about to be read
    const bool matches =
        *name && !strcmp(name, control->range_name) &&
        (!strcmp(control->range_domain, "*") || !strcmp(domain, control->range_domain));
    if (!matches) {
        remember_name(domain, name, hash | 1);
        __atomic_store_n(dismissal_slot(hash), verdict, __ATOMIC_RELAXED);
    } else if (control->trigger == Trigger::nvtx_range) {
        return begin_range();
    } else if (control->trigger == Trigger::steps) {
        const uint64_t step = progress(TapeLock()).named_steps++;
        begin_step(step);
    }
    return false;
}

void on_range_end() {
    if (control->trigger == Trigger::nvtx_range) end_range();
}

void on_step_end() {
    control->advance();
    const uint64_t next = __atomic_add_fetch(&optimizer_steps, 1, __ATOMIC_RELAXED);
    history::end_step(next - 1, sample_core_time());
    if (settings().is_monitored) choose_detail(next);
    if (control->trigger == Trigger::steps && !*control->range_name) begin_step(next);
}

uint64_t reach_step(uint64_t ended) {
    if (ended > steps_ended()) {
        __atomic_store_n(&optimizer_steps, ended - 1, __ATOMIC_RELAXED);
        on_step_end();
    }
    return steps_ended();
}

uint64_t steps_ended() { return __atomic_load_n(&optimizer_steps, __ATOMIC_RELAXED); }

void add_follower(void (*follow)()) {
    TapeLock lock;
    __atomic_store_n(&followers[followers[0] != nullptr], follow, __ATOMIC_RELEASE);
}

// The child holds nothing, and has taken no step.
void after_fork_in_child() {
    own = {};
    optimizer_steps = 0;
}

}  // namespace ranktape::triggers
