// NVTX's two entry points. Every library with its own copy of NVTX calls them, once each.
#include "base/attributes.h"
#include "control/triggers.h"
#include "nvtx/event.h"
#include "nvtx/schema.h"
#include "tape/recording.h"

namespace ranktape::nvtx {
namespace {

using Attributes = const nvtxEventAttributes_t*;
using Payloads = const nvtxPayloadData_t*;

// NVTX has most calls twice, for narrow and wide strings.
template <class Function>
auto with_utf8(const char* text, Function function) {
    return function(text ? text : "");
}

template <class Function>
auto with_utf8(const wchar_t* text, Function function) {
    Text utf8(kMaxNameBytes + 1);
    return function(utf8.add_wide(text).data());
}

template <class Message>
void mark_default(Message message) {
    mark(Event(default_domain, message));
}

template <class Message>
nvtxRangeId_t start_default(Message message) {
    return start(Event(default_domain, message));
}

template <class Message>
RANKTAPE_HOT RANKTAPE_APART int push_now(const Domain& domain, Message message) {
    return push(Event(domain, message));
}

RANKTAPE_HOT RANKTAPE_APART int pop_now(const Domain& domain) { return pop(domain); }

bool is_dismissed(const Domain& domain, const char* name) {
    return name && triggers::is_dismissed(salted(hash_string(name), domain.stack_id));
}

bool is_dismissed(const Domain&, const wchar_t*) { return false; }

bool is_dismissed(const Domain& domain, Attributes event) {
    if (!event) return false;
    if (event->messageType == NVTX_MESSAGE_TYPE_ASCII)
        return is_dismissed(domain, event->message.ascii);
    const auto* name = reinterpret_cast<const String*>(event->message.registered);
    return event->messageType == NVTX_MESSAGE_TYPE_REGISTERED && name &&
           triggers::is_dismissed(salted(name->hash, domain.stack_id));
}

// Outside a window, these few instructions are all that a range costs.
template <class Message>
RANKTAPE_HOT int push_in(nvtxDomainHandle_t handle, Message message) {
    const Domain& domain = domain_of(handle);
    const bool is_wanted =
        window::current() || (window::watches_nvtx() && !is_dismissed(domain, message));
    return is_wanted ? push_now(domain, message) : NVTX_NO_PUSH_POP_TRACKING;
}

template <class Message>
RANKTAPE_HOT int push_default(Message message) {
    return push_in(nullptr, message);
}

int pop_in(nvtxDomainHandle_t domain) {
    return window::current() ? pop_now(domain_of(domain)) : NVTX_NO_PUSH_POP_TRACKING;
}

int pop_default() { return pop_in(nullptr); }

template <class Char>
void name_domain_category(nvtxDomainHandle_t domain, uint32_t number, const Char* name) {
    with_utf8(name, [&](const char* text) { domain_of(domain).name_category(number, text); });
}

template <class Char>
void name_category(uint32_t number, const Char* name) {
    name_domain_category(nullptr, number, name);
}

template <class Char>
void name_thread(uint32_t tid, const Char* name) {
    with_utf8(name, [tid](const char* text) {
        if (Recording log; log) log->name_thread(tid, text);
    });
}

template <class Char>
const String* register_string(nvtxDomainHandle_t, const Char* text) {
    return with_utf8(text, intern_string);
}

template <class Char>
Domain* create_domain(const Char* name) {
    return with_utf8(name, intern_domain);
}

// Of the resources that can be named, only threads appear in the tables.
nvtxResourceHandle_t name_resource(nvtxDomainHandle_t, nvtxResourceAttributes_t* resource) {
    if (!resource || resource->identifierType != NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE) {
        return nullptr;
    }
    const auto tid = uint32_t(resource->identifier.ullValue);
    const nvtxMessageValue_t& message = resource->message;
    if (resource->messageType == NVTX_MESSAGE_TYPE_ASCII) name_thread(tid, message.ascii);
    if (resource->messageType == NVTX_MESSAGE_TYPE_UNICODE) name_thread(tid, message.unicode);
    if (resource->messageType == NVTX_MESSAGE_TYPE_REGISTERED && message.registered) {
        name_thread(tid, reinterpret_cast<const String*>(message.registered)->text);
    }
    return nullptr;
}

void count_unsupported() {
    if (Recording log; log) log->count_problem("nvtx_call_unsupported");
}

// A module's slots in one copy of NVTX. An older copy has fewer.
class CoreModule {
  public:
    CoreModule(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
        if (!callbacks.GetModuleFunctionTable(module, &table_, &size_)) size_ = 0;
    }
    template <class Function>
    void set(unsigned id, Function* function) {
        if (id < size_ && table_[id]) *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
    }

  private:
    NvtxFunctionTable table_ = nullptr;
    unsigned size_ = 0;
};

void attach_core(CoreModule core) {
    core.set(NVTX_CBID_CORE_MarkEx, mark_default<Attributes>);
    core.set(NVTX_CBID_CORE_MarkA, mark_default<const char*>);
    core.set(NVTX_CBID_CORE_MarkW, mark_default<const wchar_t*>);
    core.set(NVTX_CBID_CORE_RangeStartEx, start_default<Attributes>);
    core.set(NVTX_CBID_CORE_RangeStartA, start_default<const char*>);
    core.set(NVTX_CBID_CORE_RangeStartW, start_default<const wchar_t*>);
    core.set(NVTX_CBID_CORE_RangeEnd, +[](nvtxRangeId_t id) { end(id, Values()); });
    core.set(NVTX_CBID_CORE_RangePushEx, push_default<Attributes>);
    core.set(NVTX_CBID_CORE_RangePushA, push_default<const char*>);
    core.set(NVTX_CBID_CORE_RangePushW, push_default<const wchar_t*>);
    core.set(NVTX_CBID_CORE_RangePop, pop_default);
    core.set(NVTX_CBID_CORE_NameCategoryA, name_category<char>);
    core.set(NVTX_CBID_CORE_NameCategoryW, name_category<wchar_t>);
    core.set(NVTX_CBID_CORE_NameOsThreadA, name_thread<char>);
    core.set(NVTX_CBID_CORE_NameOsThreadW, name_thread<wchar_t>);
}

void mark_in(nvtxDomainHandle_t domain, Attributes attributes) {
    mark(Event(domain_of(domain), attributes));
}

nvtxRangeId_t start_in(nvtxDomainHandle_t domain, Attributes attributes) {
    return start(Event(domain_of(domain), attributes));
}

void end_in(nvtxDomainHandle_t, nvtxRangeId_t id) { end(id, Values()); }

void attach_domains(CoreModule core) {
    core.set(NVTX_CBID_CORE2_DomainMarkEx, mark_in);
    core.set(NVTX_CBID_CORE2_DomainRangeStartEx, start_in);
    core.set(NVTX_CBID_CORE2_DomainRangeEnd, end_in);
    core.set(NVTX_CBID_CORE2_DomainRangePushEx, push_in<Attributes>);
    core.set(NVTX_CBID_CORE2_DomainRangePop, pop_in);
    core.set(NVTX_CBID_CORE2_DomainResourceCreate, name_resource);
    core.set(NVTX_CBID_CORE2_DomainNameCategoryA, name_domain_category<char>);
    core.set(NVTX_CBID_CORE2_DomainNameCategoryW, name_domain_category<wchar_t>);
    core.set(NVTX_CBID_CORE2_DomainRegisterStringA, register_string<char>);
    core.set(NVTX_CBID_CORE2_DomainRegisterStringW, register_string<wchar_t>);
    core.set(NVTX_CBID_CORE2_DomainCreateA, create_domain<char>);
    core.set(NVTX_CBID_CORE2_DomainCreateW, create_domain<wchar_t>);
}

void mark_payload(nvtxDomainHandle_t domain, Payloads payloads, size_t count) {
    mark(Event(domain_of(domain), payloads, count));
}

int push_payload(nvtxDomainHandle_t domain, Payloads payloads, size_t count) {
    return push(Event(domain_of(domain), payloads, count));
}

int pop_payload(nvtxDomainHandle_t domain, Payloads payloads, size_t count) {
    const Event event(domain_of(domain), payloads, count);
    return pop(domain_of(domain), &event.values());
}

nvtxRangeId_t start_payload(nvtxDomainHandle_t domain, Payloads payloads, size_t count) {
    return start(Event(domain_of(domain), payloads, count));
}

void end_payload(nvtxDomainHandle_t domain, nvtxRangeId_t id, Payloads payloads, size_t count) {
    end(id, Event(domain_of(domain), payloads, count).values());
}

void attach_payloads(const nvtxExtModuleSegment_t& segment) {
    const auto set = [&segment](size_t id, auto* function) {
        if (id < segment.slotCount)
            segment.functionSlots[id] = reinterpret_cast<intptr_t>(function);
    };
    set(NVTX3EXT_CBID_nvtxPayloadSchemaRegister, register_schema);
    set(NVTX3EXT_CBID_nvtxPayloadEnumRegister, register_enum);
    set(NVTX3EXT_CBID_nvtxMarkPayload, mark_payload);
    set(NVTX3EXT_CBID_nvtxRangePushPayload, push_payload);
    set(NVTX3EXT_CBID_nvtxRangePopPayload, pop_payload);
    set(NVTX3EXT_CBID_nvtxRangeStartPayload, start_payload);
    set(NVTX3EXT_CBID_nvtxRangeEndPayload, end_payload);
    set(NVTX3EXT_CBID_nvtxDomainIsEnabled, +[](nvtxDomainHandle_t) { return uint8_t(1); });
    set(
        NVTX3EXT_CBID_nvtxEventSubmit,
        +[](nvtxDomainHandle_t, Payloads, size_t) { count_unsupported(); });
    set(
        NVTX3EXT_CBID_nvtxEventBatchSubmit,
        +[](nvtxDomainHandle_t, const void*) { count_unsupported(); });
}

}  // namespace
}  // namespace ranktape::nvtx

using namespace ranktape;

RANKTAPE_EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
    const auto* callbacks =
        static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
    if (!callbacks || !start_recorder()) return 0;
    nvtx::choose_domains();
    nvtx::attach_core({*callbacks, NVTX_CB_MODULE_CORE});
    nvtx::attach_domains({*callbacks, NVTX_CB_MODULE_CORE2});
    return 1;
}

RANKTAPE_EXPORT int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t* module) {
    if (!module || !start_recorder()) return 0;
    // NCCL's copy of NVTX is at 0x103 and current headers at 0x104, with the same structures.
    const bool is_payloads = module->moduleId == NVTX_EXT_PAYLOAD_MODULEID &&
                             (module->compatId == 0x103 || module->compatId == 0x104);
    if (!is_payloads || !module->segmentsCount) {
        nvtx::count_unsupported();
        return 0;
    }
    nvtx::choose_domains();
    nvtx::attach_payloads(module->segments[0]);
    return 1;
}
