// The buffers that CUPTI fills with the GPU's records.
#pragma once

#include "cuda/abi.h"

namespace ranktape::cuda::buffers {

void lend(uint8_t** buffer, size_t* size, size_t* most_records);
void take_back(void* context, uint32_t stream, uint8_t* buffer, size_t size, size_t used);

// How many have gone each way so far.
struct Counts {
    uint64_t lent;
    uint64_t returned;
};
Counts counts();

}  // namespace ranktape::cuda::buffers
