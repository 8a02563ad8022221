#include "nvtx/event.h"

#include "control/triggers.h"
#include "nvtx/payload_json.h"
#include "process/secrets.h"
#include "tape/recording.h"

namespace ranktape::nvtx {

Event::Event(const Domain& domain, const wchar_t* name) : domain_(domain) {
    set_name(converted_name_.add_wide(name).data());
}

Event::Event(const Domain& domain, const nvtxEventAttributes_t* attributes) : domain_(domain) {
    if (!attributes) return;
    category_ = attributes->category;
    has_color_ = attributes->colorType == NVTX_COLOR_ARGB;
    color_ = has_color_ ? attributes->color : 0;
    set_message(attributes->messageType, attributes->message);
    if (attributes->payloadType == NVTX_PAYLOAD_TYPE_EXT) {
        set_payloads(reinterpret_cast<const nvtxPayloadData_t*>(attributes->payload.ullValue),
                     attributes->reserved0 > 0 ? size_t(attributes->reserved0) : 0);
    } else {
        set_scalar(*attributes);
    }
}

Event::Event(const Domain& domain, const nvtxPayloadData_t* payloads, size_t count)
    : domain_(domain) {
    set_payloads(payloads, count);
}

void Event::set_message(int32_t type, const nvtxMessageValue_t& message) {
    if (type == NVTX_MESSAGE_TYPE_ASCII) {
        set_name(message.ascii);
    } else if (type == NVTX_MESSAGE_TYPE_UNICODE) {
        set_name(converted_name_.add_wide(message.unicode).data());
    } else if (type == NVTX_MESSAGE_TYPE_REGISTERED && message.registered) {
        const auto* string = reinterpret_cast<const String*>(message.registered);
        name_ = string->text;
        name_hash_ = string->hash;
    }
}

void Event::set_scalar(const nvtxEventAttributes_t& attributes) {
    const auto& payload = attributes.payload;
    switch (attributes.payloadType) {
        case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
            values_.add(ValueType::unsigned_payload, payload.ullValue);
            break;
        case NVTX_PAYLOAD_TYPE_INT64:
            values_.add(ValueType::signed_payload, payload.ullValue);
            break;
        case NVTX_PAYLOAD_TYPE_DOUBLE:
            values_.add(ValueType::double_payload, payload.ullValue);
            break;
        case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
            values_.add(ValueType::unsigned_payload, payload.uiValue);
            break;
        case NVTX_PAYLOAD_TYPE_INT32:
            values_.add(ValueType::signed_payload, uint64_t(int64_t(payload.iValue)));
            break;
        case NVTX_PAYLOAD_TYPE_FLOAT:
            values_.add(ValueType::float_payload, payload.uiValue);
            break;
    }
}

void Event::set_payloads(const nvtxPayloadData_t* payloads, size_t count) {
    if (!payloads || !count) return;
    Text message(kMaxNameBytes);
    const PayloadTraits traits =
        write_payload_json(domain_, payloads, count, payload_json_, message);
    if (!payload_json_.cut()) mask_urls(payload_json_);
    if (!*name_) {
        set_name(converted_name_.add(message.size() ? message.data() : traits.schema_name).data());
    }
    if (traits.category) category_ = traits.category;
    if (traits.color) {
        color_ = traits.color;
        has_color_ = true;
    }
    if (traits.undecoded || payload_json_.cut()) problem_ = "nvtx_payload_undecoded";
    if (!payload_json_.cut()) values_.json = &payload_json_;
}

uint64_t Event::hash_style(uint64_t hash) const {
    const String* category_name = category_ ? domain_.category_name(category_) : nullptr;
    hash = hash_word(hash, uint64_t(category_) << 32 | color_);
    return hash_word(hash, category_name ? category_name->hash + has_color_ : has_color_);
}

void Event::describe(const void* source, Text& text) {
    const Event& event = *static_cast<const Event*>(source);
    add_kind_and_name(text, event.domain_.kind, event.name_).next_field();
    if (event.domain_.name) text.add(event.domain_.name->text);
    if (!event.category_ && !event.has_color_) return;
    text.next_field().next_field().next_field().next_field();
    if (event.category_) text.add_unsigned(event.category_);
    text.next_field();
    if (const String* name = event.domain_.category_name(event.category_)) text.add(name->text);
    text.next_field();
    if (event.has_color_) text.add_unsigned(event.color_);
}

bool Event::triggers() const {
    if (!window::watches_nvtx()) return false;
    const uint64_t hash = salted(name_hash_, domain_.stack_id);
    return !triggers::is_dismissed(hash) &&
           triggers::on_range(domain_.name ? domain_.name->text : "", name_, hash);
}

namespace {

// The range that holds the window open: the one that this thread pushed, or any thread started.
__thread struct {
    uint32_t stack_id;
    int depth;
} pushed_trigger;
uint64_t started_trigger;

// A communicator is made once, long before most windows, so it is kept as a fact.
RANKTAPE_RARE void keep_communicator(const Text& payload) {
    Text fact(kMaxPayloadBytes + 32);
    tape::write_fact(fact.add("communicator").next_field().add("payload=").add(payload.data()));
}

int record_push(const Event& event) {
    Recording log;
    if (!log) return NVTX_NO_PUSH_POP_TRACKING;
    if (event.problem()) log->count_problem(event.problem());
    return log->push(event.stack_id(), event.label(), event.values());
}

int record_pop(const Domain& domain, const Values* values) {
    Recording log;
    if (!log) return NVTX_NO_PUSH_POP_TRACKING;
    const int depth = log->pop(domain.stack_id, values);
    // In a window, it may have been pushed before.
    if (depth < 0 && !window::is_partial()) log->count_problem("nvtx_pop_without_push");
    return depth;
}

}  // namespace

int push(const Event& event) {
    if (!event.is_wanted()) return NVTX_NO_PUSH_POP_TRACKING;
    const bool triggers = event.triggers();
    const int depth = record_push(event);
    if (triggers) pushed_trigger = {event.stack_id(), depth};
    return depth;
}

int pop(const Domain& domain, const Values* values) {
    if (!domain.kind) return NVTX_NO_PUSH_POP_TRACKING;
    if (values && values->json && domain.is_nccl) keep_communicator(*values->json);
    const int depth = record_pop(domain, values);
    if (window::watches_nvtx() && pushed_trigger.stack_id == domain.stack_id &&
        pushed_trigger.depth == depth) {
        pushed_trigger = {};
        triggers::on_range_end();
    }
    return depth;
}

nvtxRangeId_t start(const Event& event) {
    if (!event.is_wanted()) return 0;
    const bool triggers = event.triggers();
    Recording log;
    if (!log) return 0;
    if (event.problem()) log->count_problem(event.problem());
    const uint64_t id = log->start(event.label(), event.values());
    if (triggers) __atomic_store_n(&started_trigger, id, __ATOMIC_RELAXED);
    return id;
}

void end(nvtxRangeId_t id, const Values& values) {
    if (Recording log; log) log->end(id, values);
    if (id && id == __atomic_load_n(&started_trigger, __ATOMIC_RELAXED)) triggers::on_range_end();
}

void mark(const Event& event) {
    if (!event.is_wanted()) return;
    Recording log;
    if (!log) return;
    if (event.problem()) log->count_problem(event.problem());
    log->mark(event.label(), event.values());
}

}  // namespace ranktape::nvtx
