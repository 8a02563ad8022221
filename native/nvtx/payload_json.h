#pragma once

#include <nvtx3/nvToolsExtPayload.h>

#include "nvtx/registry.h"

namespace ranktape::nvtx {

// What a payload says about its event, besides its values.
struct PayloadTraits {
    const char* schema_name = "";
    uint32_t category = 0;
    uint32_t color = 0;
    bool undecoded = false;  // some value was written as null
};

// Writes one payload as a JSON value, or several as an array. A field flagged as the event's
// message also goes to `message`. Nothing outside the payloads is read unless a schema asks for
// a deep copy.
PayloadTraits write_payload_json(const Domain& domain, const nvtxPayloadData_t* payloads,
                                 size_t count, Text& json, Text& message);

}  // namespace ranktape::nvtx
