#include "control/window.h"

#include "process/destination.h"
#include "process/settings.h"
#include "tape/clock.h"
#include "tape/tape.h"

namespace ranktape::window {

State state;

namespace {

// All of these are guarded by the tape's lock.
uint32_t destination;
int64_t opened_at_ns;
uint32_t own_steps_arming;  // 0 unless this process counts steps
bool is_in_own_steps;
bool has_left;

template <class T>
void store(T& shared, T value) {
    __atomic_store_n(&shared, value, __ATOMIC_RELEASE);
}

void write_edge(const char* edge, int64_t wall_ns) {
    Text fact(64);
    fact.add("window").next_field().add(edge).add('=').add_signed(wall_ns);
    tape::write_passing_fact(fact);
}

void follow_destination() {
    const uint32_t wanted = __atomic_load_n(&control->destination, __ATOMIC_ACQUIRE);
    if (has_left ? !has_destination() : wanted == destination) return;
    destination = wanted;
    tape::close();
    set_destination(has_left ? "" : control->part, has_left ? "" : control->spool);
    store(state.latest, state.latest + 1);
}

}  // namespace

bool counts_own_steps() {
    return control->trigger == Trigger::steps &&
           __atomic_load_n(&own_steps_arming, __ATOMIC_RELAXED) == control->arming;
}

void follow(bool trigger) {
    TapeLock lock;
    const uint32_t gate = __atomic_load_n(&control->gate(), __ATOMIC_ACQUIRE);
    const uint32_t seen = state.seen_gate;
    const bool counts_steps = counts_own_steps();
    const bool is_open = gate & 1 && !has_left && (!counts_steps || is_in_own_steps);
    const int64_t now_ns = clock_ns(CLOCK_REALTIME);
    // While it counts its own steps, the others' comings and goings are nothing to it.
    if (state.current && (!is_open || (gate != seen && !counts_steps))) {
        const bool is_known = gate != seen && gate - seen < 2 * ControlPage::kChangesKept;
        write_edge("closed", is_known ? control->time_of(seen + 2) : now_ns);
        store(state.current, 0u);
    }
    follow_destination();
    if (gate != 1 || control->trigger != Trigger::none) store(state.is_partial, true);
    if (is_open && !state.current) {
        opened_at_ns = counts_steps ? now_ns : control->time_of(gate);
        store(state.latest, state.latest + 1);
        store(state.current, state.latest);
        describe_to_tape();
    }
    if (trigger && state.current && tape::ensure_open(lock)) write_edge("asked", now_ns);
    const bool is_named =
        control->trigger != Trigger::none && (*control->range_name || !control->ranges_begun);
    store(state.watches_nvtx, is_named);
    store(state.seen_gate, gate);
}

void leave() {
    {
        TapeLock lock;
        has_left = true;
    }
    follow();
}

void keep_to_own_steps(bool is_among_them) {
    {
        TapeLock lock;
        store(own_steps_arming, control->arming);
        is_in_own_steps = is_among_them;
    }
    follow(is_among_them);
}

void describe_to_tape() {
    if (state.is_partial)
        write_edge(state.current ? "opened" : "closed", state.current ? opened_at_ns : 0);
}

void after_fork_in_child() {
    own_steps_arming = 0;
    state.is_coarse = settings().is_monitored;
    state.seen_gate ^= state.is_partial ? 2 : 0;  // so that it looks at the page again
    if (state.is_partial) state.current = 0;
}

}  // namespace ranktape::window
